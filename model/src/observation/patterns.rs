//! CEL's `matches`. The crate's own compiles its pattern at each call, and a few characters can make that take long.

use std::sync::Arc;

use cel::{ExecutionError, extractors::This};
use parking_lot::Mutex;
use regex_automata::meta::Regex;

use crate::collections::HashMap;

/// The memory that the patterns of one evaluation may take. The time to compile them follows it.
const MAX_MEBIBYTES: usize = 32;

/// The function for one evaluation. It compiles each pattern once.
pub fn matches() -> impl Fn(This<Arc<String>>, Arc<String>) -> Result<bool, ExecutionError> + Send + Sync {
    let compiled = Mutex::new(HashMap::<Arc<String>, Result<Regex, String>>::default());
    move |This(text), pattern| {
        let failed = |problem| ExecutionError::function_error("matches", problem);
        let mut compiled = compiled.lock();
        // One that failed may have got as far as the crate's own limit on a pattern.
        let size = |one: &Result<Regex, String>| one.as_ref().map_or(10 << 20, Regex::memory_usage);
        if !compiled.contains_key(&pattern) && compiled.values().map(size).sum::<usize>() > MAX_MEBIBYTES << 20 {
            return Err(failed(format!("its patterns are past the limit of {MAX_MEBIBYTES} MiB: use simpler ones")));
        }
        let compile = |pattern: &Arc<String>| {
            Regex::new(pattern).map_err(|error| format!("{pattern:?} is not a valid pattern: {error}"))
        };
        let regex = compiled.entry(pattern).or_insert_with_key(compile);
        regex.as_ref().map(|regex| regex.is_match(text.as_str())).map_err(|problem| failed(problem.clone()))
    }
}
