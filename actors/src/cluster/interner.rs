//! Holds each name once, however many members have a copy that bears it.

use std::sync::Arc;

use fleetsync_model::{collections::HashSet, copy::Observed};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Interner(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    texts: HashSet<Arc<str>>,
    /// How many were in use at the last sweep.
    in_use: usize,
}

impl Interner {
    pub fn share(&self, mut copy: Observed) -> Observed {
        let Known { texts, in_use } = &mut *self.0.lock();
        for text in copy.common_texts() {
            match texts.get(text) {
                Some(known) => text.clone_from(known),
                None => _ = texts.insert(text.clone()),
            }
        }
        if texts.len() > *in_use * 2 {
            texts.retain(|text| Arc::strong_count(text) > 1);
            *in_use = texts.len();
        }
        copy
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_is_held_once_and_only_while_it_is_in_use() {
        let texts = Interner::default();
        let copy = |name: &str| texts.share(Observed::new(&json!({"kind": "Secret", "metadata": {"name": name}})));
        let kept = copy("kept");
        (0..1000).for_each(|number| drop(copy(&number.to_string())));
        assert!(Arc::ptr_eq(&kept.id.name, &copy("kept").id.name));
        assert!(texts.0.lock().texts.len() < 10);
    }
}
