//! Turns a stored kubeconfig into a client configuration.
//!
//! Whoever can write the Secret must not be able to run a command in the operator's pod or read its files.

use kube::config::{KubeConfigOptions, Kubeconfig};

/// No error quotes the kubeconfig, since it holds credentials.
pub async fn client_config(stored: &[u8]) -> Result<kube::Config, String> {
    let kubeconfig = str::from_utf8(stored)
        .ok()
        .and_then(|text| Kubeconfig::from_yaml(text).ok())
        .ok_or("it is not a kubeconfig")?;
    if let Some(field) = outside_reference(&kubeconfig) {
        return Err(format!(
            "it uses {field}, which names a command or a file: give the CA and a token or client certificate inline"
        ));
    }
    let only_context = match kubeconfig.contexts.as_slice() {
        [only] => Some(&only.name),
        _ => None,
    };
    let chosen = kubeconfig
        .current_context
        .as_ref()
        .filter(|name| !name.is_empty())
        .or(only_context)
        .ok_or("it has no current-context")?;
    let context =
        kubeconfig.contexts.iter().find(|context| context.name == *chosen).and_then(|named| named.context.as_ref());
    let cluster =
        kubeconfig.clusters.iter().find(|cluster| context.is_some_and(|context| context.cluster == cluster.name));
    let has_proxy =
        cluster.and_then(|named| named.cluster.as_ref()?.proxy_url.as_ref()).is_some_and(|url| !url.is_empty());

    let options = KubeConfigOptions { context: Some(chosen.clone()), ..KubeConfigOptions::default() };
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|_| "its current context does not lead to a cluster with a valid server and CA, and a user")?;
    // The operator's own HTTPS_PROXY must not reroute a member.
    config.proxy_url = config.proxy_url.filter(|_| has_proxy);
    Ok(config)
}

fn outside_reference(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let mut fields =
        clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some())).chain(users);
    fields.find(|(_, used)| *used).map(|(field, _)| field)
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
        client_config(kubeconfig.to_string().as_bytes()).now_or_never().unwrap()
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
        let error = client_config(b"users: [hunter2").now_or_never().unwrap().unwrap_err();
        assert_eq!(error, "it is not a kubeconfig");
    }
}
