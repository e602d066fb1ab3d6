//! The top-level modules of each crate import one way.

use std::collections::{BTreeMap, BTreeSet};

use walkdir::WalkDir;

use crate::support::repository_file;

type Imports = BTreeMap<String, BTreeSet<String>>;

/// The top-level modules that `code` names, outside its comments and its tests.
fn named_in(code: &str) -> BTreeSet<String> {
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = code.lines().map(|line| line.split("//").next().unwrap().trim()).collect();
    let first_word = |text: &str| text.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>();
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        names.insert(first_word(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_word(path[at + 1..].trim_start())),
                _ => {}
            }
        }
    }
    names
}

/// Takes away the modules that import none of the rest, until only circles and what imports them are left.
fn tangled(mut imports: Imports) -> Vec<String> {
    let is_lowest = |all: &Imports, name: &String| all[name].iter().all(|used| used == name || !all.contains_key(used));
    while let Some(lowest) = imports.keys().find(|name| is_lowest(&imports, name)).cloned() {
        imports.remove(&lowest);
    }
    imports.into_keys().collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let circle = [("a", "use crate::{\n    c::{D, E},\n    b::B,\n};"), ("b", "crate::a::f();"), ("c", "// crate::a")];
    assert_eq!(tangled(circle.map(|(name, code)| (name.into(), named_in(code))).into()), ["a", "b"]);

    for root in ["src", "actors/src", "model/src"].map(repository_file) {
        let mut imports = Imports::new();
        for file in WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path()) {
            let is_for_tests = ["tests.rs", "testing.rs", "fuzz.rs"].iter().any(|name| file.ends_with(name));
            if file.extension().is_some_and(|extension| extension == "rs") && !is_for_tests {
                let module = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
                let named = named_in(&std::fs::read_to_string(&file).unwrap());
                imports.entry(module.trim_end_matches(".rs").into()).or_default().extend(named);
            }
        }
        assert!(imports.len() > 10, "{root} has only {imports:?}");
        assert_eq!(tangled(imports), Vec::<String>::new(), "in {root}");
    }
}
