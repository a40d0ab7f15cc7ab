//! `triage`, `findings`, `minimize` and `fuzz`, mostly on tests/fixtures/triage/shop.c.

pub mod agents;
mod formats;
mod fuzzing;
mod gate;
mod grouping;
mod minimizing;
mod sorting;
mod store;

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Run, Sandbox, repository};

const SHOP: &str = "tests/fixtures/triage/shop.c";

/// A sandbox with `./shop`, and these files under `in/`.
fn shop_with(inputs: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(SHOP, &[]);
    for (name, orders) in inputs {
        sandbox.write(Path::new("in").join(name), orders);
    }
    sandbox
}

/// Runs a command whose arguments hold no spaces, for its JSON.
#[track_caller]
fn json_of(sandbox: &Sandbox, line: &str) -> Value {
    let words: Vec<_> = line.split(' ').collect();
    sandbox.raconteur(&[words[0], "--format", "json"]).args(&words[1..]).succeeds().json()
}

/// The site of the line that ends in `// comment`.
fn site_of(source: &str, comment: &str) -> String {
    let text = fs::read_to_string(repository(source)).unwrap();
    let line = text.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
    format!("{}:{}", source.rsplit('/').next().unwrap(), line + 1)
}

/// The site that a bug's key names. Unlike its first suspect, that does not depend on the fitted weights.
fn first_site(bug: &Value) -> &str {
    let keys =
        ["freed_at", "first_free_at", "origin_at", "overflow_at", "raised_at", "used_at", "allocated_at"];
    keys.iter().find_map(|key| bug["sites"][key].as_str()).unwrap_or("?")
}

/// Each bug as `class at site: input input`, in the order of their ranks.
fn outline(bugs: &Value) -> Vec<String> {
    let line = |bug: &Value| {
        let inputs = bug["inputs"].as_array().unwrap().iter();
        let mut names: Vec<_> =
            inputs.map(|path| path.as_str().unwrap().rsplit('/').next().unwrap()).collect();
        names.sort_unstable();
        let site = first_site(bug);
        format!("{} at {site}: {}", bug["bug"].as_str().unwrap(), names.join(" "))
    };
    bugs.as_array().unwrap().iter().map(line).collect()
}

fn early_free(inputs: &str) -> String {
    format!("use-after-free at {}: {inputs}", site_of(SHOP, "early free"))
}

fn null_owner(comment: &str, inputs: &str) -> String {
    format!("null-dereference at {}: {inputs}", site_of(SHOP, comment))
}
