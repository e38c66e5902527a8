//! The routing and trust variables, as a pure function of the route and what is already set.

use std::path::PathBuf;

use super::files::{BUNDLE_FILE, NODE_FILE, PYTHON_DIR, WGETRC_FILE};

/// How an agent reaches the proxy.
pub struct Route {
    /// With the agent's id and token as user name and password, if it has them.
    pub proxy_url: String,
    /// Where the agent finds what [`super::install`] wrote.
    pub dir: PathBuf,
    /// Hosts to reach directly, besides those that the environment already exempts.
    pub no_proxy: Vec<String>,
}

/// The variables to set, merged with the `existing` ones. A second pass changes nothing.
pub fn variables(
    route: &Route,
    existing: impl Fn(&str) -> Option<String>,
) -> Vec<(String, String)> {
    let existing = |name: &str| existing(name).filter(|value| !value.trim().is_empty());
    let path = |name: &str| route.dir.join(name).to_string_lossy().into_owned();
    let mut all = Vec::new();
    let mut set = |name: &str, value: &str| all.push((name.to_owned(), value.to_owned()));

    let rivals = RIVALS.iter().filter(|name| existing(name).is_some());
    for name in PROXY.iter().chain(rivals) {
        set(name, &route.proxy_url);
    }

    // Loopback is not added: a local provider needs protection like any other.
    let lists = NO_PROXY.iter().filter_map(|name| existing(name));
    let lists: Vec<_> = lists.chain(route.no_proxy.iter().cloned()).collect();
    let mut exempt = Vec::new();
    for entry in lists.iter().flat_map(|list| entries(list)) {
        if !exempt.contains(&entry) {
            exempt.push(entry);
        }
    }
    if !exempt.is_empty() {
        for name in NO_PROXY {
            set(name, &exempt.join(","));
        }
    }

    for name in TRUST {
        set(name, &path(BUNDLE_FILE));
    }
    set(WGETRC_VARIABLE, &path(WGETRC_FILE));

    // First, or another `sitecustomize` would shadow ours. Ours runs that one in turn.
    let ours = path(PYTHON_DIR);
    let theirs = existing("PYTHONPATH");
    let theirs = theirs.iter().flat_map(|list| list.split(':'));
    let mut folders = vec![ours.as_str()];
    folders.extend(theirs.filter(|folder| *folder != ours));
    set("PYTHONPATH", &folders.join(":"));

    let quoted = path(NODE_FILE).replace('\\', r"\\").replace('"', r#"\""#);
    let preload = format!(r#"--require "{quoted}""#);
    let options = match existing("NODE_OPTIONS") {
        Some(theirs) if theirs.contains(&preload) => theirs,
        Some(theirs) => format!("{preload} {theirs}"),
        None => preload,
    };
    set("NODE_OPTIONS", &options);
    all
}

/// The entries of a `NO_PROXY` list.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|entry| !entry.is_empty())
}

const PROXY: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];
pub const NO_PROXY: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// Some clients prefer these to [`PROXY`], so one left as it was would lead around the proxy.
const RIVALS: [&str; 11] = [
    "all_proxy",
    "ALL_PROXY",
    "grpc_proxy",
    "npm_config_proxy",
    "npm_config_http_proxy",
    "npm_config_https_proxy",
    "NPM_CONFIG_PROXY",
    "NPM_CONFIG_HTTP_PROXY",
    "NPM_CONFIG_HTTPS_PROXY",
    "GLOBAL_AGENT_HTTP_PROXY",
    "GLOBAL_AGENT_HTTPS_PROXY",
];

/// Wget with GnuTLS reads no trust variable, so it is given a settings file that names the bundle.
pub const WGETRC_VARIABLE: &str = "SYSTEM_WGETRC";

pub const TRUST: [&str; 10] = [
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Map = BTreeMap<String, String>;

    fn apply(dir: &str, before: &Map) -> Map {
        let route = Route {
            proxy_url: "http://127.0.0.1:7470".into(),
            dir: dir.into(),
            no_proxy: vec!["10.0.0.1".into()],
        };
        let mut after = before.clone();
        after.extend(variables(&route, |name| before.get(name).cloned()));
        after
    }

    #[test]
    fn merges_with_what_is_set() {
        let before = [
            ("NO_PROXY", "a.test, b.test"),
            ("no_proxy", "b.test,,c.test"),
            ("PYTHONPATH", "/app:"),
            ("NODE_OPTIONS", "--enable-source-maps"),
            ("npm_config_proxy", "http://elsewhere.test"),
        ];
        let before = before.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let after = apply(r#"/my "files""#, &before.into());
        assert_eq!(after["NO_PROXY"], "b.test,c.test,a.test,10.0.0.1");
        assert_eq!(after["no_proxy"], after["NO_PROXY"]);
        assert_eq!(after["PYTHONPATH"], r#"/my "files"/python:/app:"#);
        assert_eq!(
            after["NODE_OPTIONS"],
            r#"--require "/my \"files\"/onceward.cjs" --enable-source-maps"#
        );
        assert_eq!(after["npm_config_proxy"], after["https_proxy"]);
        assert!(!after.contains_key("ALL_PROXY"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_second_pass_changes_nothing(
            dir in r#"/[a "\\]{0,4}"#,
            before in prop::collection::btree_map(
                "NO_PROXY|no_proxy|PYTHONPATH|NODE_OPTIONS|ALL_PROXY", "[ab ,:]{0,8}", 0..5),
        ) {
            let once = apply(&dir, &before);
            prop_assert_eq!(&apply(&dir, &once), &once);
        }
    }
}
