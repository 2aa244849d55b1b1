//! One source feeding several sinks.

use crate::sandbox::{Sandbox, THREADS, assert_same, csv};

const ROWS: usize = 30_000;

fn sandbox_with(job: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let text = csv("n,k,pad", (0..ROWS).map(|n| format!("{n},{},{}", n % 3, "x".repeat(90))));
    sandbox.put("in.csv", &text);
    sandbox.put("names.csv", "k,name\n0,zero\n1,one\n2,two\n");
    sandbox.put("job.yaml", job);
    (sandbox, text)
}

#[test]
fn sinks_of_every_kind_share_one_scan() {
    let (sandbox, text) = sandbox_with(
        "
        sources:
          t: { dsv: { path: in.csv } }
          names: { dsv: { path: names.csv } }
        steps:
          sane: { assert: { sql: select * from t where n < 0 } }
          last: { sql: select n from t order by n desc limit 1 }
          counts: { sql: 'select k, count(*) as c from t group by k order by k' }
          named: { sql: 'select name, max(n) as n from t join names using (k) group by name order by name' }
        sinks:
          text: { dsv: { from: t, path: all.csv } }
          raw: { raw: { from: t, path: all.arrow } }
          parquet: { parquet: { from: t, path: all.parquet, columns: [k, n] } }
          last: { dsv: { from: last, path: last.csv } }
          counts: { dsv: { from: counts, path: counts.csv } }
          named: { dsv: { from: named, path: named.csv } }",
    );
    for threads in THREADS {
        assert_eq!(sandbox.run(&["run", "job.yaml", "--threads", threads]).rows_read("t"), ROWS);
        assert_same(&sandbox.text("all.csv"), &text, threads);
        assert_eq!(sandbox.text("last.csv"), "n\n29999\n");
        assert_eq!(sandbox.text("counts.csv"), "k,c\n0,10000\n1,10000\n2,10000\n");
        assert_eq!(sandbox.text("named.csv"), "name,n\none,29998\ntwo,29999\nzero,29997\n");
    }
    assert_same(&sandbox.ok(&["convert", "all.arrow", "-"]), &text, "raw");
    assert_eq!(sandbox.ok(&["sql", "select * from 'all.parquet' offset 29999"]), "k,n\n2,29999\n");
}

#[test]
fn joins_that_read_sources_in_opposite_orders_do_not_wait_for_each_other() {
    let (sandbox, _) = sandbox_with(
        "
        sources:
          a: { dsv: { path: in.csv } }
          b: { dsv: { path: in.csv } }
        steps:
          ab: { sql: select count(*) as c from a join b on a.n = b.n + 1 }
          ba: { sql: select count(*) as c from b join a on b.n = a.n + 2 }
          top: { sql: select n from b where k = 1 limit 2 }
          aa: { sql: select count(*) as c from a x join a y on x.n = y.n + 3 }
          never: { sql: select count(*) as c from b join (select * from a where n < 0) e on b.n = e.n }
        sinks:
          ab: { dsv: { from: ab, path: ab.csv } }
          ba: { dsv: { from: ba, path: ba.csv } }
          aa: { dsv: { from: aa, path: aa.csv } }
          never: { dsv: { from: never, path: never.csv } }
          top: { dsv: { from: top, path: top.csv } }
          copy: { raw: { from: b, path: b.arrow } }",
    );
    for threads in THREADS {
        sandbox.ok(&["run", "job.yaml", "--threads", threads]);
        assert_eq!(sandbox.text("top.csv"), "n\n1\n4\n");
        let counts = ["ab.csv", "ba.csv", "aa.csv", "never.csv"].map(|name| sandbox.text(name));
        assert_eq!(counts, ["c\n29999\n", "c\n29998\n", "c\n29997\n", "c\n0\n"]);
    }
}

#[test]
fn one_sink_failing_midway_stops_them_all() {
    let (sandbox, _) = sandbox_with(
        "
        sources: { t: { dsv: { path: in.csv } } }
        steps:
          fragile: { sql: select 1 / (n - 20000) as q from t }
          total: { sql: select sum(n) as s from t }
        sinks:
          a: { raw: { from: t, path: out/a.arrow } }
          b: { dsv: { from: total, path: out/b.csv } }
          c: { dsv: { from: fragile, path: out/c.csv } }",
    );
    sandbox.put("out/b.csv", "old");
    let before = sandbox.tree();
    for threads in THREADS {
        sandbox.run(&["run", "job.yaml", "--threads", threads]).assert_failed("job.yaml:4");
        assert!(sandbox.tree() == before);
    }
}
