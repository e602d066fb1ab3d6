//! A place for what only one dialect understands.

use std::{any::Any, fmt::Debug, sync::Arc};

/// Empty for the native kinds. The engine carries it along, and compares it.
#[derive(Clone, Debug, Default)]
pub struct Extension(Option<Arc<dyn Data>>);

trait Data: Any + Debug + Send + Sync {
    fn equals(&self, other: &Extension) -> bool;
}

impl<T: Any + Debug + PartialEq + Send + Sync> Data for T {
    fn equals(&self, other: &Extension) -> bool {
        other.get() == Some(self)
    }
}

impl Extension {
    pub fn new(data: impl Any + Debug + PartialEq + Send + Sync) -> Self {
        Self(Some(Arc::new(data)))
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        (self.0.as_deref()? as &dyn Any).downcast_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl PartialEq for Extension {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_deref().map_or(other.is_empty(), |data| data.equals(other))
    }
}
