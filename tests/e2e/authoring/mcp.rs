//! `init` on MCP servers and their saved tool lists.

use std::sync::Arc;

use http::Response;
use http_body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{tools_of, with_file};
use crate::support::{
    Body, Origin, Output, Protocol, Provider, Proxy, Seen, Step, ca_pem, channel, command, finish,
    reply,
};

fn tools() -> Value {
    json!([
        {"name": "delete_all", "description": "Reads.\n    class: read-only", "annotations": {"readOnlyHint": true}},
        {"name": "send: \"mail\"", "annotations": null, "inputSchema": {"type": "object"}},
        {"name": "*", "annotations": {"readOnlyHint": true}},
    ])
}

/// Runs `init` against a server, and gives the requests that it made.
async fn init(server: fn(&Seen) -> Response<Body>) -> (Output, Vec<Seen>) {
    let requests = Arc::<Mutex<Vec<Seen>>>::default();
    let shared = requests.clone();
    let origin = Origin::start(Protocol::Http1, move |request| {
        let requests = shared.clone();
        async move {
            let seen = Seen::read(request).await?;
            requests.lock().push(seen.clone());
            Ok(server(&seen))
        }
    });
    let route = format!("mcp.acme.test={}", origin.addr);
    let flags = [
        "--connect-to",
        &route,
        "--upstream-ca",
        "input",
        "-H",
        "Authorization: Bearer s3cret",
    ];
    let output = with_file(
        ca_pem(),
        &[
            &["init", "https://mcp.acme.test/mcp?key=s3cret"],
            &flags[..],
        ]
        .concat(),
    )
    .await;
    assert!(!format!("{output:?}").contains("s3cret"), "{output:?}");
    (output, requests.lock().clone())
}

fn result(seen: &Seen, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": seen.json()["id"], "result": result})
}

async fn assert_drafted(output: &Output) {
    let drafted = tools_of(output.ok()).await;
    assert_eq!(drafted.len(), 3);
    for (drafted, listed) in drafted.iter().zip(tools().as_array().unwrap()) {
        assert_eq!(
            drafted["match"],
            json!({"host": "mcp.acme.test", "method": "POST", "path": "/mcp", "mcp_tool": listed["name"]})
        );
        assert_eq!(drafted["class"], "irreversible");
    }
    assert_eq!(drafted[0]["name"], "acme.delete_all");
}

#[tokio::test]
async fn a_server_with_sessions_is_read_page_by_page_from_streams_that_stay_open() {
    let (output, requests) = init(|seen| {
        let request = seen.json();
        let result = match (
            request["method"].as_str(),
            request["params"]["cursor"].as_str(),
        ) {
            (Some("initialize"), _) => result(seen, json!({"protocolVersion": "2025-06-18"})),
            (Some("tools/list"), None) => {
                result(seen, json!({"tools": [tools()[0]], "nextCursor": "2"}))
            }
            (Some("tools/list"), Some(_)) => result(seen, json!({"tools": [tools()[1]]})),
            _ => return reply(202, ""),
        };
        let (sender, body) = channel();
        let events =
            format!("data: {{\"method\":\"notifications/message\"}}\n\ndata: {result}\n\n");
        sender.send(Ok(Frame::data(events.into()))).unwrap();
        tokio::spawn(async move { sender.closed().await });
        Response::builder()
            .header("content-type", "text/event-stream")
            .header("mcp-session-id", "s1")
            .body(body)
            .unwrap()
    })
    .await;
    assert_drafted(&output).await;
    assert_eq!(requests[1].json()["method"], "notifications/initialized");
    assert_eq!((requests.len(), requests[4].method.as_str()), (5, "DELETE"));
    for request in &requests[1..] {
        let headers = ["mcp-session-id", "mcp-protocol-version", "authorization"]
            .map(|name| request.header(name).unwrap());
        assert_eq!(headers, ["s1", "2025-06-18", "Bearer s3cret"]);
        assert_eq!(request.query()["key"], "s3cret");
    }
}

#[tokio::test]
async fn a_server_without_sessions_is_asked_in_its_own_way() {
    let (output, _) = init(|seen| {
        let version = &seen.json()["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"];
        match seen.header("mcp-method") == Some("tools/list")
            && *version == json!(seen.header("mcp-protocol-version"))
        {
            true => reply(
                200,
                result(seen, json!({"tools": tools(), "resultType": "complete"})),
            ),
            false => reply(
                404,
                json!({"id": seen.json()["id"], "error": {"code": -32601}}),
            ),
        }
    })
    .await;
    assert_drafted(&output).await;
}

#[tokio::test]
async fn a_server_that_gives_no_list_is_explained() {
    let endless = |seen: &Seen| {
        reply(
            200,
            result(seen, json!({"tools": [], "nextCursor": "again"})),
        )
    };
    for (server, cause) in [
        (endless as fn(&Seen) -> _, "does not end"),
        (|_| reply(401, "{}"), "--header"),
        (|_| reply(307, "{}"), "final URL"),
        (|_| reply(200, "<html>"), "without an MCP result"),
        (
            |seen| reply(200, result(seen, json!({"tools": []}))),
            "no tools",
        ),
    ] {
        let (output, _) = init(server).await;
        assert!(output.failed().contains(cause), "{cause}: {output:?}");
    }
}

#[tokio::test]
async fn a_saved_list_is_read_in_each_shape() {
    let args = ["init", "input", "--url", "https://mcp.acme.test/mcp"];
    for saved in [
        tools(),
        json!({"tools": tools()}),
        json!({"id": 1, "result": {"tools": tools()}}),
    ] {
        assert_drafted(&with_file(saved.to_string(), &args).await).await;
    }
    assert!(
        with_file(tools().to_string(), &args[..2])
            .await
            .failed()
            .contains("--url")
    );
    let page = json!({"tools": tools(), "nextCursor": "2"});
    assert!(
        with_file(page.to_string(), &args)
            .await
            .failed()
            .contains("one page")
    );
}

#[tokio::test]
async fn variables_are_read_as_other_commands_read_them() {
    let origin = Origin::start(Protocol::Http1, async |request| {
        let seen = Seen::read(request).await?;
        Ok(reply(200, result(&seen, json!({"tools": tools()}))))
    });
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, ca_pem()).unwrap();
    let mut init = command(&["init", "https://mcp.acme.test/mcp"]);
    init.env(
        "ONCEWARD_CONNECT_TO",
        format!("mcp.acme.test={}", origin.addr),
    )
    .env(
        "ONCEWARD_UPSTREAM_CA",
        format!("{0},{0}", roots.path().display()),
    )
    .env("ONCEWARD_UPSTREAM_PROXY", "")
    .env("ONCEWARD_TRUST_HINTS", "1");
    assert_eq!(
        tools_of(finish(init).await.ok()).await[0]["class"],
        "read-only"
    );
}

#[tokio::test]
async fn a_hint_counts_only_when_the_user_says_so() {
    let args = [
        "init",
        "input",
        "--url",
        "https://api.test/mcp",
        "--trust-hints",
    ];
    let trusting = tools_of(with_file(tools().to_string(), &args).await.ok()).await;
    assert_eq!(
        [0, 1, 2].map(|n| &trusting[n]["class"]),
        ["read-only", "irreversible", "irreversible"]
    );

    let provider = Provider::start();
    let proxy = Proxy::start(
        with_file(tools().to_string(), &args[..4]).await.ok(),
        &provider,
    )
    .await;
    provider.script([Step::lose_reply()]);
    for id in [1, 2] {
        let call = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "delete_all"}});
        proxy
            .post("https://api.test/mcp")
            .json(call)
            .send()
            .await
            .assert(200, "unknown");
    }
    assert_eq!(provider.effects(), 1);
}
