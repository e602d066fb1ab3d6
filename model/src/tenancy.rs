//! Which hub namespaces may reach a member, and as whom.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::FederatedSpec,
    config,
    failure::Failure,
    fleet::{Admission, Facts},
    hub::MemberRecord,
    identity::{ObjectId, is_dns_label},
};

/// The labels of the hub's namespaces, by name.
pub type Namespaces = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Administrator,
    Tenant,
    /// A tenant that this member does not admit.
    Refused,
}

/// A service account on the member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Account {
    /// Reads `spec.apply.serviceAccountName`.
    pub fn named(written: &str, owner: &ObjectId) -> Result<Self, Failure> {
        let invalid = |problem| Failure::invalid("spec.apply.serviceAccountName", problem);
        let (namespace, name) = match (written.split_once('/'), owner.namespace.as_deref()) {
            (None, Some(own)) => (own, written),
            (Some(both), None) => both,
            (None, None) => return Err(invalid("a ClusterFederatedObject writes it as NAMESPACE/NAME")),
            (Some(_), Some(_)) => {
                return Err(invalid("a FederatedObject acts only within its namespace: give the name alone"));
            }
        };
        let is_valid = is_dns_label(namespace) && name.split('.').all(is_dns_label);
        is_valid
            .then(|| Self { namespace: namespace.into(), name: name.into() })
            .ok_or_else(|| invalid("it is not a valid name"))
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

/// Whom a tenant's `select` and `statusBack` act as on the hub. `None` for an administrator's.
pub fn hub_account(
    settings: &config::Tenancy,
    owner: &ObjectId,
    spec: &FederatedSpec,
) -> Result<Option<Account>, Failure> {
    let name = spec.apply.service_account_name.as_ref().unwrap_or(&settings.service_account.0);
    is_tenants(settings, owner).then(|| Account::named(name, owner)).transpose()
}

pub fn is_tenants(settings: &config::Tenancy, object: &ObjectId) -> bool {
    object.namespace.as_deref().is_some_and(|own| settings.enforce && !is_trusted(settings, own))
}

fn is_trusted(settings: &config::Tenancy, namespace: &str) -> bool {
    settings.trusted_namespaces.iter().any(|trusted| trusted.0 == namespace)
}

pub fn facts(record: &MemberRecord, settings: &config::Tenancy, namespaces: &Namespaces) -> Facts {
    let admission = || {
        let allowed = record.spec.as_ref().ok().and_then(|spec| spec.allowed_namespaces.as_ref());
        let selector =
            allowed.and_then(|allowed| allowed.selector.as_ref()).filter(|selector| selector.check().is_ok());
        let selected =
            selector.into_iter().flat_map(|selector| namespaces.iter().filter(|(_, labels)| selector.matches(labels)));
        let named = allowed.into_iter().flat_map(|allowed| &allowed.names);
        Admission {
            settings: settings.clone(),
            admitted: named.chain(selected.map(|(name, _)| name)).cloned().collect(),
        }
    };
    Facts { admission: settings.enforce.then(admission), ..record.facts() }
}

impl Facts {
    /// `namespace` is that of the federated object.
    pub fn role(&self, namespace: Option<&str>) -> Role {
        let Some((admission, namespace)) = self.admission.as_ref().zip(namespace) else {
            return Role::Administrator;
        };
        if is_trusted(&admission.settings, namespace) {
            Role::Administrator
        } else if admission.admitted.contains(namespace) {
            Role::Tenant
        } else {
            Role::Refused
        }
    }

    /// A tenant could otherwise keep what an administrator takes away, just by listing it.
    pub fn lets_inherit(&self, heir: &ObjectId, from: &ObjectId) -> bool {
        heir != from
            && (heir.namespace == from.namespace || self.role(heir.namespace.as_deref()) == Role::Administrator)
    }

    /// The account of a tenant's object that names none. `None` if it is no tenant's.
    pub fn tenant_account(&self, namespace: Option<&Arc<str>>) -> Option<Account> {
        let name = self.admission.as_ref()?.settings.service_account.0.as_str().into();
        let namespace = namespace.filter(|namespace| self.role(Some(namespace)) != Role::Administrator)?;
        Some(Account { namespace: namespace.clone(), name })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Role::*, *};
    use crate::testing::{from_json, web};

    #[test]
    fn only_what_a_member_names_or_selects_is_admitted() {
        let settings = from_json(json!({"enforce": true, "trusted_namespaces": ["ops"]}));
        let namespaces = from_json(json!({"shop": {"team": "shop"}, "bank": {}}));
        let by_label = json!({"matchLabels": {"team": "shop"}});
        for (allowed, expected) in [
            (json!(null), [Refused, Refused]),
            (json!({}), [Refused, Refused]),
            (json!({"selector": {}}), [Refused, Refused]),
            (json!({"names": ["bank"]}), [Refused, Tenant]),
            (json!({"selector": by_label}), [Tenant, Refused]),
            (json!({"selector": by_label, "names": ["bank"]}), [Tenant, Tenant]),
            (json!({"names": ["bank"], "unreadable": 1}), [Refused, Refused]),
        ] {
            let record = json!({"metadata": {"name": "a"}, "spec": {"allowedNamespaces": allowed}});
            let record = MemberRecord::decode(&record.to_string()).unwrap();
            let member = facts(&record, &settings, &namespaces);
            assert_eq!(["shop", "bank"].map(|namespace| member.role(Some(namespace))), expected, "{allowed}");
            assert_eq!([member.role(Some("ops")), member.role(None)], [Administrator; 2]);
            assert_eq!(facts(&record, &Default::default(), &namespaces).role(Some("shop")), Administrator);
        }
    }

    #[test]
    fn an_object_cannot_name_an_account_outside_its_namespace() {
        assert_eq!(Account::named("deployer", &web()).unwrap().user(), "system:serviceaccount:shop:deployer");
        for written in ["kube-system/admin", "kube-system:admin", "", "a\nb"] {
            assert!(Account::named(written, &web()).is_err(), "{written}");
        }
    }
}
