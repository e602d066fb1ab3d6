//! Takes what a client needs out of a stored kubeconfig.
//!
//! Whoever can write the Secret must not be able to run a command in the operator's pod or read its files.
//! No error quotes the kubeconfig, since it holds credentials.

use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};
use serde_json::json;

/// The cluster and the user of the current context.
pub fn parse(stored: &[u8]) -> Result<(Cluster, AuthInfo), String> {
    let kubeconfig = str::from_utf8(stored)
        .ok()
        .and_then(|text| Kubeconfig::from_yaml(text).ok())
        .ok_or("it is not a kubeconfig")?;
    let clusters = || kubeconfig.clusters.iter().filter_map(|named| Some((&named.name, named.cluster.as_ref()?)));
    let users = || kubeconfig.auth_infos.iter().filter_map(|named| Some((&named.name, named.auth_info.as_ref()?)));
    clusters().try_for_each(|(_, cluster)| check_inline(cluster, &AuthInfo::default()))?;
    users().try_for_each(|(_, user)| check_inline(&Cluster::default(), user))?;

    let chosen = match (kubeconfig.current_context.as_ref().filter(|name| !name.is_empty()), &*kubeconfig.contexts) {
        (Some(name), contexts) => contexts.iter().find(|context| context.name == *name),
        (None, [only]) => Some(only),
        (None, _) => None,
    };
    let context = chosen.and_then(|named| named.context.as_ref()).ok_or("it has no current-context")?;
    let (_, cluster) =
        clusters().find(|(name, _)| **name == context.cluster).ok_or("its context's cluster is not in it")?;
    let user = users().find(|(name, _)| Some(*name) == context.user.as_ref());
    Ok((cluster.clone(), user.map(|(_, user)| user.clone()).unwrap_or_default()))
}

fn check_inline(cluster: &Cluster, user: &AuthInfo) -> Result<(), String> {
    let fields = [
        ("certificate-authority", cluster.certificate_authority.is_some()),
        ("exec", user.exec.is_some()),
        ("auth-provider", user.auth_provider.is_some()),
        ("tokenFile", user.token_file.is_some()),
        ("client-certificate", user.client_certificate.is_some()),
        ("client-key", user.client_key.is_some()),
    ];
    fields.into_iter().find(|(_, used)| *used).map_or(Ok(()), |(field, _)| {
        Err(format!(
            "it uses {field}, which names a command or a file: give the CA and a credential inline, or use spec.credentialProvider"
        ))
    })
}

pub async fn client_config(cluster: Cluster, user: AuthInfo) -> Result<kube::Config, String> {
    check_inline(&cluster, &user)?;
    let proxy = cluster.proxy_url.as_deref().filter(|url| !url.is_empty()).map(str::parse).transpose();
    let kubeconfig = json!({
        "clusters": [{"name": "member", "cluster": cluster}],
        "users": [{"name": "member", "user": user}],
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
        "current-context": "member",
    });
    let kubeconfig = serde_json::from_value(kubeconfig).map_err(|_| "it is not a kubeconfig")?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .map_err(|_| "its server, CA or proxy-url is not valid")?;
    // The operator's own HTTPS_PROXY and NO_PROXY must not reroute a member.
    config.proxy_url = proxy.map_err(|_| "its proxy-url is not valid")?;
    Ok(config)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::{Value, json};

    use super::*;

    fn load(cluster: Value, user: Value) -> Result<kube::Config, String> {
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "only", "context": {"cluster": "c", "user": "u"}}],
        });
        parse(kubeconfig.to_string().as_bytes())
            .and_then(|(cluster, user)| client_config(cluster, user).now_or_never().unwrap())
    }

    #[test]
    fn only_inline_credentials_are_taken() {
        let server = || json!({"server": "https://127.0.0.1:1"});
        assert_eq!(load(server(), json!({"token": "t"})).unwrap().cluster_url.port_u16(), Some(1));
        for (field, value) in [
            ("exec", json!({"command": "unused"})),
            ("auth-provider", json!({"name": "unused"})),
            ("tokenFile", json!("unused")),
            ("client-certificate", json!("unused")),
            ("client-key", json!("unused")),
        ] {
            assert!(load(server(), json!({field: value})).unwrap_err().starts_with(&format!("it uses {field},")));
        }
        assert!(
            load(json!({"certificate-authority": "unused"}), json!({}))
                .unwrap_err()
                .starts_with("it uses certificate-authority,")
        );
    }

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let error = parse(b"users: [hunter2").unwrap_err();
        assert_eq!(error, "it is not a kubeconfig");
    }
}
