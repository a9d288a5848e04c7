//! The tutorial is followed as it stands, from an empty folder, in each language.

use crate::support::Shell;

const PAGE: &str = include_str!("../../../../docs/tutorial.md");
const CLONE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The page without the parts for other languages.
fn page_for(language: &str) -> String {
    let (mut page, mut is_wanted) = (String::new(), true);
    for line in PAGE.lines() {
        if line.starts_with("## ") || line.starts_with("### ") {
            is_wanted = line.strip_prefix("### ").is_none_or(|part| part == language);
        }
        if is_wanted {
            page.extend([line, "\n"]);
        }
    }
    page
}

fn follow(language: &str) {
    let page = page_for(language);
    let mut script = "set -e; trap 'respool embedded stop --data-dir database' EXIT\n".to_owned();
    let mut shown = Vec::new();
    for [before, block] in Vec::from_iter(page.split("```")).as_chunks().0 {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => script += commands,
            ("text", output) => shown.extend(output.lines()),
            (_, program) => {
                let file = before.rsplit('`').nth(1).unwrap();
                script += &format!("cat > {file} <<'END'\n{program}END\n");
            }
        }
    }

    let mut shell = Shell::at(String::new());
    shell.variables = vec![
        ("CLONE", CLONE.to_owned()),
        // So that it need not build again what the tests have built.
        ("CARGO_TARGET_DIR", format!("{}/..", env!("CARGO_TARGET_TMPDIR"))),
        ("CARGO_PROFILE_DEV_DEBUG", "false".to_owned()),
    ];
    let printed = shell.ok(&script);
    let mut lines = printed.lines();
    for line in &shown {
        assert!(lines.any(|printed| printed == *line), "{line:?} is not in:\n{printed}");
    }
    assert_eq!(printed.matches("Mailed").count(), 3, "{printed}");
    assert!(printed.contains("3 of 3") && !shown.is_empty(), "{printed}");
}

#[test]
#[ignore = "builds a crate of its own: see .ci/run"]
fn in_rust() {
    follow("Rust");
}

#[test]
#[ignore = "needs Python with venv"]
fn in_python() {
    follow("Python");
}

#[test]
#[ignore = "needs Node.js and npm"]
fn in_typescript() {
    follow("TypeScript");
}
