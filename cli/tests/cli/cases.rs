//! Runs the cases in `testdata/`, whose README describes their format.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sandbox::{BINARY, Outcome, Sandbox, Tree, repository};

macro_rules! files {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            run_file(stringify!($name));
        })*

        #[test]
        fn every_file_is_listed() {
            for name in crate::sandbox::tree(&repository().join("testdata")).keys() {
                let is_listed = |stem| [$(stringify!($name)),*].contains(&stem);
                assert!(name.strip_suffix(".cases").is_none_or(is_listed), "{name} is never run");
            }
        }
    };
}

files!(
    bad_input,
    commands,
    exact,
    file_modes,
    file_names,
    file_series,
    files,
    job,
    job_errors,
    jsonl,
    merge_join,
    once,
    persist,
    persist_errors,
    reading,
    records_errors,
    records_reading,
    records_writing,
    rejects,
    sorting,
    sql,
    stage_commands,
    stored_order,
    types,
    write_modes,
    writing
);

struct Line<'a> {
    number: usize,
    word: &'a str,
    rest: &'a str,
    /// The indented lines below it.
    block: String,
}

impl Line<'_> {
    fn text(&self) -> Vec<u8> {
        [unescape(self.rest), self.block.clone().into()].concat()
    }

    fn path_and_text(&self) -> (String, Vec<u8>) {
        let (path, text) = self.rest.split_once(' ').unwrap_or((self.rest, ""));
        (String::from_utf8(unescape(path)).unwrap(), [unescape(text), self.block.clone().into()].concat())
    }

    fn is_expectation(&self) -> bool {
        !matches!(self.word, "==" | "put" | "remove" | "stdin" | "env" | "$" | "sql")
    }
}

fn parse(text: &str) -> Vec<Line<'_>> {
    let mut lines = Vec::<Line>::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        if let Some(indented) = line.strip_prefix("  ") {
            lines.last_mut().unwrap().block.extend([indented, "\n"]);
        } else {
            let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
            lines.push(Line { number, word, rest, block: String::new() });
        }
    }
    lines
}

fn unescape(mut text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((before, escape)) = text.split_once('\\') {
        bytes.extend(before.bytes());
        text = &escape[1..];
        match &escape[..1] {
            "n" => bytes.push(b'\n'),
            "r" => bytes.push(b'\r'),
            "t" => bytes.push(b'\t'),
            "\\" => bytes.push(b'\\'),
            "B" => bytes.extend("\u{feff}".bytes()),
            "x" => {
                bytes.push(u8::from_str_radix(&text[..2], 16).unwrap());
                text = &text[2..];
            }
            other => panic!("unknown escape \\{other}"),
        }
    }
    bytes.extend(text.bytes());
    bytes
}

fn words(mut text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let (word, rest) = match first {
            '"' | '\'' => text[1..].split_once(first).expect("a closing quote"),
            _ => text.split_once(' ').unwrap_or((text, "")),
        };
        words.push(word);
        text = rest.trim_start();
    }
    words
}

fn shown(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), |text| format!("{text:?}"))
}

/// How a command fell short of what was expected. `files` are those from before it ran.
fn faults(expectations: &[Line], outcome: &Outcome, mut files: Tree, after: &Tree) -> Vec<String> {
    let (mut faults, mut status, mut stdout, mut wants_notice) = (Vec::new(), 0, Vec::new(), false);
    for line in expectations {
        let fragment = || String::from_utf8(line.text()).unwrap();
        let mut require = |holds: bool| faults.extend((!holds).then(|| format!("{} {}", line.word, line.rest)));
        match line.word {
            "status" => status = line.rest.parse().unwrap(),
            "out" => stdout = line.text(),
            "out-has" => {
                require(String::from_utf8_lossy(&outcome.stdout).contains(&fragment()));
                stdout.clone_from(&outcome.stdout);
            }
            "err" => {
                require(outcome.stderr.contains(&fragment()));
                wants_notice |= line.rest.contains("notice");
            }
            "no-err" => require(!outcome.stderr.contains(&fragment())),
            "made" if line.rest.ends_with('/') => {
                let inside = Tree::from_iter(after.clone().into_iter().filter(|(path, _)| path.starts_with(line.rest)));
                require(!inside.is_empty());
                files.retain(|path, _| !path.starts_with(line.rest));
                files.extend(inside);
            }
            "file" | "made" => {
                let (path, text) = line.path_and_text();
                let made = after.get(&path).cloned().flatten().filter(|_| line.word == "made");
                files.insert(path, made.or(Some(text)));
            }
            "gone" => require(files.remove(&line.path_and_text().0).is_some()),
            other => panic!("line {}: unknown word {other}", line.number),
        }
    }
    if outcome.status != status {
        faults.push(format!("status {status}"));
    }
    if outcome.stdout != stdout {
        faults.push(format!("stdout {}", shown(&stdout)));
    }
    if !wants_notice && outcome.stderr.contains("notice:") {
        faults.push("no notice".into());
    }
    let state = |tree: &Tree, path| match tree.get(path) {
        Some(Some(bytes)) => shown(bytes),
        Some(None) => "a folder".into(),
        None => "absent".into(),
    };
    for path in files.keys().chain(after.keys().filter(|path| !files.contains_key(*path))) {
        if files.get(path) != after.get(path) {
            faults.push(format!("{path} to be {}, not {}", state(&files, path), state(after, path)));
        }
    }
    faults
}

/// Reports each command that went wrong, and returns whether none did.
fn run_case(file: &str, lines: &[Line]) -> bool {
    let (sandbox, mut stdin, mut env, mut passed) = (Sandbox::new(), Vec::new(), Vec::new(), true);
    for group in lines.chunk_by(|_, next| next.is_expectation()) {
        let (line, expectations) = (&group[0], &group[1..]);
        match line.word {
            "$" | "sql" => {
                let args = if line.word == "$" { words(line.rest) } else { vec!["sql", line.rest] };
                let before = sandbox.tree();
                let child = sandbox.command(BINARY).args(args).envs(env.drain(..)).spawn().unwrap();
                let outcome = sandbox.finish(child, &std::mem::take(&mut stdin));
                let faults = faults(expectations, &outcome, before, &sandbox.tree());
                if !faults.is_empty() {
                    eprintln!("{file}:{}: {} {}", line.number, line.word, line.rest);
                    eprintln!("  expected {}", faults.join("\n  expected "));
                    eprintln!("  got status {}, stdout {}\n{}", outcome.status, shown(&outcome.stdout), outcome.stderr);
                    passed = false;
                }
            }
            _ if !expectations.is_empty() => panic!("{file}:{}: this follows no command", expectations[0].number),
            "put" => {
                let (path, text) = line.path_and_text();
                sandbox.put(&path, text);
            }
            "remove" => std::fs::remove_file(sandbox.path(line.rest)).unwrap(),
            "stdin" => stdin = line.text(),
            "env" => env.push(line.rest.split_once('=').unwrap()),
            _ => {}
        }
    }
    passed
}

fn run_file(name: &str) {
    let file = format!("testdata/{name}.cases");
    let text = std::fs::read_to_string(repository().join(&file)).unwrap();
    let (lines, wanted) = (parse(&text), std::env::var("CASE").unwrap_or_default());
    let failed: Vec<_> = lines
        .chunk_by(|_, next| next.word != "==")
        .filter(|case| case[0].rest.contains(&wanted))
        .filter(|case| !catch_unwind(AssertUnwindSafe(|| run_case(&file, case))).unwrap_or(false))
        .map(|case| case[0].rest)
        .collect();
    assert!(failed.is_empty(), "failed in {file}: {failed:#?}");
}
