//! What happens to targets: full disks, permissions, links and pipes.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::sandbox::{BINARY, Outcome, Sandbox, assert_same, csv};

fn sample() -> String {
    csv("n,note", (0..30_000_u64).map(|n| format!("{n},note {}", n * n * 7919)))
}

fn with_input() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.put("in.csv", sample());
    sandbox
}

/// Runs the binary after a line of shell.
fn run_after(sandbox: &Sandbox, setup: &str, args: &[&str]) -> Outcome {
    let script = format!("{setup}; exec \"$@\"");
    sandbox.finish(sandbox.command("sh").args(["-c", &script, "sh", BINARY]).args(args).spawn().unwrap(), b"")
}

#[test]
fn running_out_of_room_leaves_the_old_file() {
    let sandbox = with_input();
    for name in ["o.csv", "o.csv.gz", "o.arrow", "o.parquet"] {
        sandbox.put(name, "old");
        let before = sandbox.tree();
        run_after(&sandbox, "trap '' XFSZ; ulimit -f 40", &["convert", "in.csv", name]).assert_failed(name);
        assert!(sandbox.tree() == before, "{name}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_stdout_holds_back_the_other_sinks() {
    let sandbox = with_input();
    sandbox.put("o.csv", "old");
    sandbox.put(
        "job.yaml",
        "
        sources: { t: { dsv: { path: in.csv } } }
        sinks:
          a: { dsv: { from: t, path: o.csv } }
          b: { dsv: { from: t, path: '-' } }",
    );
    let before = sandbox.tree();
    run_after(&sandbox, "exec >/dev/full", &["run", "job.yaml"]).assert_failed("stdout");
    run_after(&sandbox, "exec >/dev/full", &["sql", "select 1"]).assert_failed("stdout");
    assert!(sandbox.tree() == before);
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_a_new_one_follows_the_umask() {
    let sandbox = Sandbox::new();
    let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
    for old in [0o600, 0o664] {
        sandbox.put("old.csv", "old");
        fs::set_permissions(sandbox.path("old.csv"), Permissions::from_mode(old)).unwrap();
        run_after(&sandbox, "umask 027", &["sql", "select 1 as n", "-o", "old.csv"]).text();
        assert_eq!((mode("old.csv"), sandbox.text("old.csv")), (old, "n\n1\n".into()));
    }
    run_after(&sandbox, "umask 027", &["sql", "select 1", "-o", "new.csv"]).text();
    assert_eq!(mode("new.csv"), 0o640);
}

#[test]
fn a_link_stays_a_link() {
    let sandbox = Sandbox::new();
    sandbox.put("real/old.csv", "old");
    for (link, target) in [("latest.csv", "real/old.csv"), ("dangling.csv", "real/new.csv")] {
        symlink(target, sandbox.path(link)).unwrap();
        sandbox.ok(&["sql", "select 1 as n", "-o", link]);
        assert!(sandbox.path(link).is_symlink());
        assert_eq!(sandbox.text(target), "n\n1\n");
    }
}

#[test]
fn two_sinks_cannot_reach_one_file_through_a_link() {
    let sandbox = Sandbox::new();
    sandbox.put("real/o.csv", "old");
    symlink("real", sandbox.path("alias")).unwrap();
    sandbox.put(
        "job.yaml",
        "
        steps: { s: { sql: select 1 } }
        sinks:
          a: { dsv: { from: s, path: real/o.csv } }
          b: { dsv: { from: s, path: alias/o.csv } }",
    );
    assert_eq!(sandbox.run(&["run", "job.yaml"]).status, 2);
    assert_eq!(sandbox.text("real/o.csv"), "old");
}

fn run_into_closed_pipe(sandbox: &Sandbox, args: &[&str]) -> Outcome {
    let mut child = sandbox.command(BINARY).args(args).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 6]).unwrap();
    sandbox.finish(child, b"")
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let outcome = run_into_closed_pipe(&with_input(), &["convert", "in.csv", "-"]);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
}

#[test]
fn a_closed_pipe_is_no_success_while_files_are_unpublished() {
    let sandbox = with_input();
    sandbox.put(
        "job.yaml",
        "
        sources: { t: { dsv: { path: in.csv } } }
        sinks:
          a: { dsv: { from: t, path: '-' } }
          b: { dsv: { from: t, path: o.csv } }",
    );
    let outcome = run_into_closed_pipe(&sandbox, &["run", "job.yaml"]);
    assert_eq!(outcome.status == 0, sandbox.path("o.csv").exists(), "status {}: {}", outcome.status, outcome.stderr);
}

#[test]
fn a_file_is_read_while_it_is_replaced() {
    let sandbox = with_input();
    for name in ["t.csv", "t.arrow", "t.parquet"] {
        sandbox.ok(&["convert", "in.csv", name]);
        sandbox.ok(&["convert", name, name]);
        assert_same(&sandbox.ok(&["convert", name, "-"]), &sample(), name);
    }
}
