//! How the work on one resource fails, and when a copy that cannot be removed is given up.

use derive_more::From;
use kube::core::Status;

use crate::{
    failure::{Failure, Reason},
    identity::ResourceId,
    order::{Author, Disposal},
    refusal,
};

/// Failed tries at unmarking a copy, after which it is left as it is.
const UNMARK_TRIES: usize = 4;

pub type Reconciled<T = ()> = Result<T, ReconcileError>;

/// Why one resource got no further.
#[derive(Debug, From)]
pub enum ReconcileError {
    /// It concerns this resource: the pass goes on.
    #[from]
    Resource(Failure),
    /// The same, because the member's RBAC does not allow it.
    Unauthorised(Failure),
    /// The member as a whole is in trouble, or the order is out of date: the pass ends.
    Pass(Failure),
}

impl ReconcileError {
    /// `rejected` is the reason to give when the member means its "no".
    pub fn refused(id: &ResourceId, status: &Status, rejected: Reason) -> Self {
        let failure = refusal::explain(id, status, rejected);
        if refusal::concerns_every_request(status) {
            Self::Pass(failure)
        } else if refusal::is_unauthorised(status) {
            Self::Unauthorised(failure)
        } else {
            Self::Resource(failure)
        }
    }

    pub fn contended(id: &ResourceId) -> Self {
        Failure::of(id, Reason::MemberError, "it keeps changing on the member between our read and our write").into()
    }

    pub fn failure_mut(&mut self) -> &mut Failure {
        let (Self::Resource(failure) | Self::Unauthorised(failure) | Self::Pass(failure)) = self;
        failure
    }
}

/// Whether a removal that has failed is given up, and its copy left as it is. `tries` counts such failures.
pub fn abandons(error: &ReconcileError, author: Author, disposal: Disposal, tries: &mut usize) -> bool {
    match error {
        // Deleting it with our own credential would give the tenant a right that it was denied.
        ReconcileError::Unauthorised(_) if author == Author::DepartingTenant => true,
        // Leaving a copy in place is the way out of a stuck removal, so the member must not block it.
        ReconcileError::Resource(failure) | ReconcileError::Unauthorised(failure)
            if !disposal.deletes() && failure.reason != Reason::RemovalPending =>
        {
            *tries += 1;
            *tries >= UNMARK_TRIES || failure.reason == Reason::RemovalRejected
        }
        _ => false,
    }
}
