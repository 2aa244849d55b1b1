//! Holds DataFusion's own operators to their shares.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Once};

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use parking_lot::Mutex;

use super::Resources;
use super::spill::Spills;

/// With less, an aggregate cannot merge what it has spilled.
const LEAST_ALLOWANCE: usize = 16 << 20;

#[derive(Debug)]
struct Shares {
    resources: Resources,
    /// By each consumer's id. An operator has a consumer for each partition.
    used: Mutex<HashMap<usize, usize>>,
    overrun: Once,
}

pub(crate) fn runtime(resources: &Resources) -> Result<Arc<RuntimeEnv>> {
    let shares = Shares { resources: resources.clone(), used: Mutex::default(), overrun: Once::new() };
    let disk = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(Spills));
    let disk = disk.with_max_temp_directory_size(u64::MAX);
    RuntimeEnvBuilder::new().with_memory_pool(Arc::new(shares)).with_disk_manager_builder(disk).build_arc()
}

/// Whether a refusal makes it spill, and not fail.
fn can_spill(consumer: &MemoryConsumer) -> bool {
    consumer.can_spill() || consumer.name().starts_with("NestedLoopJoinLoad")
}

impl fmt::Display for Shares {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl MemoryPool for Shares {
    fn name(&self) -> &str {
        "shares"
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.used.lock().remove(&consumer.id());
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        *self.used.lock().entry(reservation.consumer().id()).or_default() += more;
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.used.lock().entry(reservation.consumer().id()).and_modify(|used| *used = used.saturating_sub(less));
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let (consumer, mut used) = (reservation.consumer(), self.used.lock());
        let used = used.entry(consumer.id()).or_default();
        // A hash table takes twice its size while it grows, and while it is sorted to be spilled.
        let allowance = (self.resources.share() / (2 * self.resources.pool.threads())).max(LEAST_ALLOWANCE);
        // An aggregate has two reservations only while it reads back what it spilled, and can spill no more.
        let is_replaying = consumer.name().contains("Aggregate") && *used > reservation.size();
        if can_spill(consumer) && !is_replaying && *used > 0 && *used + more > allowance {
            return resources_err!("{} needs more than its {} MB", consumer.name(), allowance >> 20);
        }
        *used += more;
        // A hash join was measured before it started, and counts the whole of a mapped file's batches.
        if *used > self.resources.budget.max(4 * LEAST_ALLOWANCE) && !consumer.name().starts_with("HashJoin") {
            let notice = "one group's values, or a cross join's rows, cannot be spilled and take more than --memory";
            self.overrun.call_once(|| self.resources.log.notice(notice));
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.used.lock().values().sum()
    }
}
