//! The namespace that a resource is written into: whose it is, and making it when it is missing.

use fleetsync_model::{
    failure::Reason,
    mapping::{self, namespace_of},
    marks,
    member::Reconciled,
    order::Author,
};

use super::{apply::Subject, pass::Pass};
use crate::client::{
    optional,
    request::{Path, Request},
};

impl Pass {
    /// A mapped namespace must stand for the one on this hub. That is read before the first write of a pass.
    pub(super) async fn check_namespace(&mut self, subject: &Subject<'_>) -> Reconciled {
        let id = subject.id();
        let Some((name, source)) = namespace_of(id).and_then(|name| Some((name, self.order.sources.of(name)?))) else {
            return Ok(());
        };
        if self.checked_namespaces.contains(name) {
            return Ok(());
        }
        let live = self.call_as_operator(Request::get(Path::core(None, "namespaces").join(name))).await;
        let Some(live) = optional(live).map_err(|error| subject.refused(&error))? else { return Ok(()) };
        mapping::check_source(id, &live, &self.services.hub_id, source)?;
        self.checked_namespaces.extend((!id.is_namespace()).then(|| name.clone()));
        Ok(())
    }

    pub(super) async fn create_namespace(&self, subject: &Subject<'_>) -> Reconciled {
        let name = subject.id().namespace.as_deref().unwrap_or_default();
        if self.order.policy.author != Author::Administrator {
            let message = "its namespace does not exist, and a tenant's object creates none: ask an administrator";
            return Err(subject.fails(Reason::NamespaceNotReady, message));
        }
        let mut namespace = marks::implicit_namespace(&self.services.hub_id, name);
        self.order.sources.of(name).inspect(|source| mapping::record_source(&mut namespace, source));
        match self.call(Request::create(Path::core(None, "namespaces"), &namespace)).await {
            Err(error) if error.code() != Some(409) => Err(subject.refused(&error)),
            _ => Ok(()),
        }
    }
}
