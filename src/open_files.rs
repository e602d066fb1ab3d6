use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Takes all the open files that the system allows. The usual soft limit of 1,024 is too few for a large fleet.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, limit = limit.current, "cannot raise the limit of open files");
    }
}
