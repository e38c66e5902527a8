//! What a pod gets, and which pods are refused.

use serde_json::{Value, json};

use super::{assert_refused, inject, injected, named, names, pod, variable};

/// A pod whose one container has these further fields.
fn with_container(mut fields: Value) -> Value {
    fields["name"] = "agent".into();
    pod(json!({"spec": {"containers": [fields]}}))
}

fn annotated(key: &str, value: &str) -> Value {
    pod(json!({"metadata": {"annotations": {key: value}}}))
}

#[tokio::test]
async fn the_sidecar_is_ready_before_any_container_of_the_application_starts() {
    let pod = injected(&pod(
        json!({"spec": {"initContainers": [{"name": "migrate"}]}}),
    ))
    .await;
    let init = &pod["spec"]["initContainers"];
    assert_eq!(names(init), ["onceward", "migrate"]);
    assert_eq!(init[0]["restartPolicy"], "Always");
    assert_eq!(init[0]["startupProbe"]["httpGet"]["path"], "/readyz");
    for container in [&init[1], &pod["spec"]["containers"][0]] {
        assert_eq!(variable(container, "HTTPS_PROXY"), "http://127.0.0.1:7470");
        assert_eq!(
            variable(container, "SSL_CERT_FILE"),
            "/var/run/onceward/ca-bundle.pem"
        );
        assert_eq!(
            variable(container, "SYSTEM_WGETRC"),
            "/var/run/onceward/wgetrc"
        );
        assert!(variable(container, "NO_PROXY").contains("$(KUBERNETES_SERVICE_HOST)"));
        let only =
            json!([{"name": "onceward-agent", "mountPath": "/var/run/onceward", "readOnly": true}]);
        assert_eq!(container["volumeMounts"], only);
    }
}

#[tokio::test]
async fn a_later_pass_takes_in_new_containers_and_keeps_other_changes() {
    let mut pod = injected(&pod(json!({}))).await;
    let init = pod["spec"]["initContainers"].as_array_mut().unwrap();
    init[0]["image"] = "mirror/onceward".into();
    init.insert(0, json!({"name": "vault"}));
    let pod = injected(&pod).await;
    let init = &pod["spec"]["initContainers"];
    assert_eq!(names(init), ["onceward", "vault"]);
    assert_eq!(init[0]["image"], "mirror/onceward");
    assert_eq!(variable(&init[1], "https_proxy"), "http://127.0.0.1:7470");
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 65);
}

#[tokio::test]
async fn a_changed_annotation_replaces_what_was_injected() {
    let mut pod = injected(&annotated("onceward/capture", "transparent")).await;
    assert_eq!(
        names(&pod["spec"]["initContainers"]),
        ["onceward", "onceward-capture"]
    );
    pod["metadata"]["annotations"]["onceward/capture"] = "env".into();
    pod["metadata"]["annotations"]["onceward/journal"] = "pvc:other".into();
    let spec = &injected(&pod).await["spec"];
    assert_eq!(names(&spec["initContainers"]), ["onceward"]);
    let state = named(&spec["volumes"], "onceward-state");
    assert_eq!(state["persistentVolumeClaim"]["claimName"], "other");
}

#[tokio::test]
async fn the_journal_is_chosen_by_the_pod_or_the_installation() {
    let bare = pod(json!({"metadata": {"annotations": null}}));
    assert_refused(&bare, "Annotate the pod with `onceward/journal: pvc:NAME`").await;
    let args = [
        "--json",
        "--default-journal=postgres:db",
        "--default-policies=rules",
    ];
    let pod = inject(bare.to_string(), &args).await.json();
    assert_eq!(injected(&pod).await, pod);
    let url = named(&pod["spec"]["initContainers"][0]["env"], "ONCEWARD_JOURNAL");
    assert_eq!(
        url["valueFrom"]["secretKeyRef"],
        json!({"name": "db", "key": "url"})
    );
    assert_eq!(
        named(&pod["spec"]["volumes"], "onceward-policies")["configMap"]["name"],
        "rules"
    );

    let inline = annotated("onceward/journal", "postgres://user:hunter2@db/journal");
    let output = inject(inline.to_string(), &[]).await;
    assert!(output.failed().contains("in a Secret") && !output.stderr.contains("hunter2"));
}

#[tokio::test]
async fn plain_values_are_merged() {
    let env = json!([
        {"name": "PYTHONPATH", "value": "/app"},
        {"name": "NO_PROXY", "value": "db.internal"},
        {"name": "HTTPS_PROXY", "value": "http://egress:3128"},
        {"name": "SSL_CERT_FILE", "value": "/etc/company.pem"},
    ]);
    let pod = with_container(json!({"env": env}));
    let warnings = inject(pod.to_string(), &[]).await.stderr;
    assert!(
        warnings
            .contains("SSL_CERT_FILE is replaced: name roots of your own in onceward/upstream-ca")
    );
    let spec = &injected(&pod).await["spec"];
    let agent = &spec["containers"][0];
    assert_eq!(
        variable(agent, "PYTHONPATH"),
        "/var/run/onceward/python:/app"
    );
    assert!(variable(agent, "no_proxy").starts_with("db.internal,"));
    assert_eq!(variable(agent, "HTTPS_PROXY"), "http://127.0.0.1:7470");
    let sidecar = &spec["initContainers"][0];
    assert_eq!(
        variable(sidecar, "ONCEWARD_UPSTREAM_PROXY"),
        "http://egress:3128"
    );
}

#[tokio::test]
async fn values_from_elsewhere_are_kept_by_reference_and_cannot_lead_around_the_proxy() {
    let source = json!({"secretKeyRef": {"name": "config", "key": "key"}});
    let env = ["NODE_OPTIONS", "https_proxy", "ALL_PROXY"]
        .map(|name| json!({"name": name, "valueFrom": source}));
    let pod =
        with_container(json!({"env": env, "envFrom": [{"configMapRef": {"name": "config"}}]}));
    assert!(
        inject(pod.to_string(), &[])
            .await
            .stderr
            .contains("from envFrom are overridden")
    );

    let spec = &injected(&pod).await["spec"];
    let agent = &spec["containers"][0];
    assert_eq!(
        agent["env"][0],
        json!({"name": "ONCEWARD_GIVEN_NODE_OPTIONS", "valueFrom": source})
    );
    assert!(
        variable(agent, "NODE_OPTIONS").ends_with("onceward.cjs\" $(ONCEWARD_GIVEN_NODE_OPTIONS)")
    );
    assert_eq!(
        variable(agent, "PYTHONPATH"),
        "/var/run/onceward/python:$(PYTHONPATH)"
    );
    for proxy in ["https_proxy", "ALL_PROXY", "npm_config_proxy"] {
        assert_eq!(variable(agent, proxy), "http://127.0.0.1:7470");
    }
    assert!(
        !variable(agent, "NO_PROXY")
            .to_uppercase()
            .contains("NO_PROXY")
    );
    let parent = named(&spec["initContainers"][0]["env"], "ONCEWARD_UPSTREAM_PROXY");
    assert_eq!(parent["valueFrom"], source);
}

#[tokio::test]
async fn variables_that_would_defeat_the_proxy_are_refused() {
    let hidden = json!({"configMapKeyRef": {"name": "config", "key": "key"}});
    for (entry, words) in [
        (
            json!({"name": "no_proxy", "value": "db, *"}),
            "no_proxy has `*`",
        ),
        (
            json!({"name": "NO_PROXY", "valueFrom": hidden}),
            "write it as a plain value",
        ),
        (
            json!({"name": "HTTP_PROXY", "value": "http://$(NODE):3128"}),
            "ONCEWARD_UPSTREAM_PROXY",
        ),
    ] {
        assert_refused(&with_container(json!({"env": [entry]})), words).await;
    }
    let containers = ["a", "b"]
        .map(|name| json!({"name": name, "env": [{"name": "HTTPS_PROXY", "value": name}]}));
    assert_refused(
        &pod(json!({"spec": {"containers": containers}})),
        "different proxies",
    )
    .await;
}

#[tokio::test]
async fn the_application_cannot_mount_what_is_the_sidecars() {
    let claim = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": "journal"}});
    for list in ["initContainers", "containers", "ephemeralContainers"] {
        for volume in [
            "onceward-ca",
            "onceward-state",
            "onceward-agent",
            "first",
            "second",
        ] {
            let container =
                json!({"name": "nosy", "volumeMounts": [{"name": volume, "mountPath": "/x"}]});
            let spec = json!({list: [container], "volumes": [claim("first"), claim("second")]});
            assert_refused(&pod(json!({"spec": spec})), "container nosy: it m").await;
        }
    }

    let mounts = json!({"volumeMounts": [{"name": "own", "mountPath": "/x"}]});
    for (fields, volume) in [
        (&mounts, json!({"secret": {"secretName": "db"}})),
        (
            &mounts,
            json!({"projected": {"sources": [{"secret": {"name": "db"}}]}}),
        ),
        (
            &json!({"envFrom": [{"secretRef": {"name": "db"}}]}),
            json!({}),
        ),
        (
            &json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db"}}}]}),
            json!({}),
        ),
    ] {
        let mut pod = with_container(fields.clone());
        pod["spec"]["volumes"] = json!([volume]);
        pod["spec"]["volumes"][0]["name"] = "own".into();
        injected(&pod).await;
        pod["metadata"]["annotations"]["onceward/journal"] = "postgres:db".into();
        assert_refused(&pod, "sidecar").await;
    }
}

#[tokio::test]
async fn pods_that_cannot_be_protected_are_refused_with_the_remedy() {
    let spec = |spec| pod(json!({"spec": spec}));
    for (pod, words) in [
        (spec(json!({"hostNetwork": true})), "hostNetwork"),
        (
            spec(json!({"securityContext": {"runAsUser": 7470}})),
            "another runAsUser",
        ),
        (spec(json!({"shareProcessNamespace": true})), "runAsNonRoot"),
        (
            spec(json!({"initContainers": [{"name": "onceward"}]})),
            "rename yours",
        ),
        (
            spec(json!({"volumes": [{"name": "onceward-ca", "hostPath": {}}]})),
            "rename yours",
        ),
        (
            with_container(json!({"ports": [{"containerPort": 7471}]})),
            "port 7471",
        ),
        (
            annotated("onceward/journal", "PVC:journal"),
            "write pvc:NAME",
        ),
        (annotated("onceward/journal", "pvc:"), "lower-case letters"),
        (annotated("onceward/capture", "iptables"), "`transparent`"),
        (
            annotated("onceward/policy", "rules"),
            "unknown annotation onceward/policy",
        ),
        (annotated("onceward/inject", "enabled"), "must be a label"),
        (
            annotated("onceward/agent-token", "token"),
            "needs onceward/agent",
        ),
        (
            pod(json!({"metadata": {"labels": {"onceward/inject": "true"}}})),
            "not `enabled`",
        ),
    ] {
        assert_refused(&pod, words).await;
    }
    injected(&spec(
        json!({"shareProcessNamespace": true, "securityContext": {"runAsNonRoot": true}}),
    ))
    .await;
}
