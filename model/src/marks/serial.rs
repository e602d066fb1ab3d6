//! The mark that says how far an object had got when it wrote a copy.

use std::fmt;

use crate::{
    failure::{Failure, Reason},
    identity::{Digest, ObjectId, ResourceId},
};

/// The default stands for none. Its text is stored data: never change its form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Serial {
    /// From the object's UID. One that is made again under the same name counts from the start.
    object: u32,
    number: u32,
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}.{}", self.object, self.number)
    }
}

impl Serial {
    pub fn new(uid: &str, number: u32) -> Self {
        Self { object: Digest::of(&uid.into()).bits() as u32, number }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (object, number) = text.split_once('.')?;
        Some(Self { object: u32::from_str_radix(object, 16).ok()?, number: number.parse().ok()? })
    }

    pub fn is_set(self) -> bool {
        self.number > 0
    }

    /// Approving it is an edit like any other, which is what lets the object go on.
    pub fn approval(self) -> String {
        format!("ahead@{}", self.number)
    }

    /// Why `owner`, which is at this serial, may not change a copy that has `mark`.
    pub fn held_by(self, mark: Self, (owner, copy): (&ObjectId, &ResourceId)) -> Option<Failure> {
        (self.is_set() && mark.object == self.object && mark.number > self.number).then(|| {
            let message = format!(
                "it is newer than its object, so the hub has been set back: edit the object, or to set the copy back too, run `fleetsync approve {} {owner}`",
                self.approval()
            );
            Failure::of(copy, Reason::MemberAhead, message)
        })
    }
}
