//! The manual's examples give what they say they give.

use crate::sandbox::{Sandbox, repository, tree};

#[test]
fn every_example_writes_its_expected_files() {
    let entries = repository().join("docs/examples").read_dir().unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        println!("{}", folder.display());
        let sandbox = Sandbox::new();
        for (name, bytes) in tree(&folder).into_iter().filter(|(name, _)| !name.starts_with("out/")) {
            bytes.into_iter().for_each(|bytes| sandbox.put(&name, bytes));
        }
        sandbox.ok(&["run", "job.yaml"]);
        let expected = tree(&folder.join("expected"));
        assert!(!expected.is_empty());
        for (name, bytes) in expected {
            let got = sandbox.bytes(&format!("out/{name}"));
            assert!(Some(&got) == bytes.as_ref(), "out/{name} holds {}", got.escape_ascii());
        }
    }
}
