//! An empty folder to run the binary in.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_rawflow");
pub const THREADS: [&str; 3] = ["1", "2", "7"];

/// A command that takes longer than this has hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// Each file's bytes, and `None` for each empty folder, by its path from the top.
pub type Tree = BTreeMap<String, Option<Vec<u8>>>;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn tree(top: &Path) -> Tree {
    let mut found = Tree::new();
    for entry in fs::read_dir(top).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if !entry.path().is_dir() {
            found.insert(name, Some(fs::read(entry.path()).unwrap()));
            continue;
        }
        let inner = tree(&entry.path());
        if inner.is_empty() {
            found.insert(name.clone(), None);
        }
        found.extend(inner.into_iter().map(|(path, bytes)| (format!("{name}/{path}"), bytes)));
    }
    found
}

/// A header and rows, each with its line end.
pub fn csv(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    rows.into_iter().fold(format!("{header}\n"), |text, row| text + &row + "\n")
}

/// As `assert_eq`, for texts too long to print.
#[track_caller]
pub fn assert_same(got: &str, expected: &str, context: &str) {
    for (number, (got, expected)) in got.split_inclusive('\n').zip(expected.split_inclusive('\n')).enumerate() {
        assert_eq!(got, expected, "{context}: line {}", number + 1);
    }
    assert_eq!(got.len(), expected.len(), "{context}: length");
}

pub struct Sandbox {
    folder: TempDir,
    /// The program's folder for temporary files.
    scratch: TempDir,
}

pub struct Outcome {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn text(&self) -> &str {
        assert_eq!(self.status, 0, "{}", self.stderr);
        str::from_utf8(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert_failed(&self, saying: &str) {
        assert!(self.status == 1 && self.stderr.contains(saying), "wanted {saying}: {} {}", self.status, self.stderr);
    }

    /// What the summary says was read from a source.
    #[track_caller]
    pub fn rows_read(&self, source: &str) -> usize {
        let start = format!("{source}: read ");
        let line = self.stderr.lines().find_map(|line| line.strip_prefix(&start)).expect(&self.stderr);
        line.split(' ').next().unwrap().parse().unwrap()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), scratch: TempDir::new().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub fn tree(&self) -> Tree {
        tree(self.folder.path())
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env("TMPDIR", self.scratch.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Feeds a process and waits for it. Whatever its input, it must not hang, crash or leave temporary files.
    #[track_caller]
    pub fn finish(&self, mut child: Child, stdin: &[u8]) -> Outcome {
        fn drain(pipe: Option<impl Read>) -> Vec<u8> {
            let mut bytes = Vec::new();
            if let Some(mut pipe) = pipe {
                pipe.read_to_end(&mut bytes).unwrap();
            }
            bytes
        }
        let (input, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (status, stdout, stderr) = thread::scope(|scope| {
            scope.spawn(|| input.map(|mut input| input.write_all(stdin)));
            let (stdout, stderr) = (scope.spawn(|| drain(stdout)), scope.spawn(|| drain(stderr)));
            let deadline = Instant::now() + PATIENCE;
            while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(2));
            }
            child.kill().unwrap();
            (child.wait().unwrap(), stdout.join().unwrap(), stderr.join().unwrap())
        });
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        assert!(matches!(status.code(), Some(0..=2)), "it hung or crashed ({status}): {stderr}");
        assert!(!stderr.contains("panicked") && !stderr.contains("has a bug"), "{stderr}");
        assert!(tree(self.scratch.path()).is_empty(), "it left temporary files");
        Outcome { status: status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn pipe(&self, stdin: &[u8], args: &[&str]) -> Outcome {
        self.finish(self.command(BINARY).args(args).spawn().unwrap(), stdin)
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        self.pipe(b"", args)
    }

    /// Runs a command that must succeed, and gives its stdout.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).text().to_owned()
    }
}
