//! Types the tutorial in, as its reader would.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The crate's source, by path.
type Files = BTreeMap<String, String>;

struct Step {
    title: String,
    /// Its `sh` blocks. Those that need a cluster are `console` blocks.
    commands: String,
    /// As they are after it.
    files: Files,
}

fn steps() -> Vec<Step> {
    let tutorial = fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let mut steps = Vec::new();
    let mut files = Files::new();
    for section in tutorial.split("\n## ").skip(1) {
        let mut commands = String::new();
        for block in section.split("```").skip(1).step_by(2) {
            let (language, text) = block.split_once('\n').unwrap();
            match language {
                "sh" => commands += text,
                "rust" => {
                    let (path, source) = addressed(text);
                    files.insert(path.into(), source.into());
                }
                "diff" => {
                    let (path, diff) = addressed(text);
                    apply(diff, files.get_mut(path).expect(path));
                }
                other => assert_eq!(other, "console"),
            }
        }
        steps.push(Step {
            title: section.lines().next().unwrap().into(),
            commands,
            files: files.clone(),
        });
    }
    steps
}

/// The path in a block's first line, and the rest.
fn addressed(block: &str) -> (&str, &str) {
    let (first, rest) = block.split_once('\n').unwrap();
    (first.strip_prefix("// ").expect(first), rest)
}

/// A hunk has no line numbers, so it has to fit in exactly one place.
fn apply(diff: &str, file: &mut String) {
    for hunk in diff.split("@@\n") {
        let side = |other_sign: char| {
            let mut text = String::from("\n");
            for line in hunk.lines().filter(|line| !line.starts_with(other_sign)) {
                text += line.get(1..).unwrap_or_default();
                text.push('\n');
            }
            text
        };
        let before = side('+');
        assert_eq!(file.matches(&before).count(), 1, "{hunk}");
        *file = file.replace(&before, &side('-'));
    }
}

fn run(script: &str, directory: &Path, what: &str) {
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or(format!("{ROOT}/target").into());
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(directory)
        .env("CARGO_TARGET_DIR", target)
        .output()
        .unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{what}:\n{messages}");
    assert!(!messages.contains("--> src/"), "{what} warns:\n{messages}");
}

#[test]
fn it_ends_at_the_example() {
    let mut example = Files::new();
    for entry in fs::read_dir(format!("{ROOT}/examples/website")).unwrap() {
        let entry = entry.unwrap();
        let path = format!("src/{}", entry.file_name().display());
        example.insert(path, fs::read_to_string(entry.path()).unwrap());
    }
    let typed = steps().pop().unwrap().files;
    assert!(typed.keys().eq(example.keys()));
    for (path, source) in typed {
        assert_eq!(source, example[&path], "{path}");
    }
}

/// `scripts/check-packages` names the unpacked package, and a directory that it goes on to use.
#[test]
fn every_step_compiles() {
    let scratch = tempfile::tempdir().unwrap();
    let home = env::var_os("TUTORIAL_HOME").map_or(scratch.path().into(), PathBuf::from);
    let clone = home.join("watchkeeper");
    if !clone.exists() {
        std::os::unix::fs::symlink(ROOT, clone).unwrap();
    }
    let project = home.join("website");
    let steps = steps();
    run(&steps[0].commands, &home, &steps[0].title);
    // The versions that are built already.
    fs::copy(format!("{ROOT}/Cargo.lock"), project.join("Cargo.lock")).unwrap();
    for step in &steps[1..] {
        for (path, source) in &step.files {
            fs::write(project.join(path), source).unwrap();
        }
        let script = format!("{}cargo check --all-targets", step.commands);
        run(&script, &project, &step.title);
    }
}
