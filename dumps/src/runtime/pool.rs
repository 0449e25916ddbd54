//! The thread pool, which is managed code: its counters and its queues are fields of objects.

use std::iter;

use anyhow::{Context, Result};
use foldhash::HashSet;
use serde::Serialize;

use super::Runtime;
use super::values::{Object, Value};

#[derive(Serialize)]
pub struct Pool {
    pub cpu_percent: i64,
    pub workers: i64,
    pub running: i64,
    /// How many the pool means to have running.
    pub goal: i64,
    pub minimum: i64,
    pub maximum: i64,
}

pub struct Queued {
    pub item: Object,
    /// Whether it is in the queue of one worker.
    pub is_local: bool,
}

impl Runtime {
    /// `None` if the program has never used it.
    pub fn pool(&self) -> Result<Option<Pool>> {
        self.whole_heap()?;
        let pool = self.core_static("System.Threading.PortableThreadPool", "ThreadPoolInstance");
        let read = |pool: Object| {
            let counts = self.number(&pool, "_separated.counts._data")?;
            let [running, workers, goal] = [0, 16, 32].map(|shift| counts >> shift & 0x7fff);
            Some(Pool {
                cpu_percent: self.number(&pool, "_cpuUtilization")?,
                workers,
                running,
                goal,
                minimum: self.number(&pool, "_minThreads")?,
                maximum: self.number(&pool, "_maxThreads")?,
            })
        };
        let read = |pool| read(pool).context("this runtime's thread pool is of an unknown design");
        pool.and_then(Value::object).map(read).transpose()
    }

    pub fn queued(&self) -> Result<Vec<Queued>> {
        self.whole_heap()?;
        let object = |ty, name| self.core_static(ty, name)?.object();
        let each = |array: Option<Object>| {
            array
                .into_iter()
                .flat_map(|it| self.elements(&it))
                .filter_map(Value::object)
        };
        let mut items = Vec::new();
        if let Some(work) = object("System.Threading.ThreadPool", "s_workQueue") {
            let shared = ["highPriorityWorkItems", "workItems", "lowPriorityWorkItems"];
            let shared = shared
                .into_iter()
                .filter_map(|name| self.reference(&work, name));
            let queues = shared.chain(each(self.reference(&work, "_assignableWorkItemQueues")));
            let found = queues.flat_map(|queue| self.concurrent_queue(&queue));
            // A worker may have taken one out for whichever worker is next.
            let found = self
                .reference(&work, "_nextWorkItemToProcess")
                .into_iter()
                .chain(found);
            items.extend(found.map(|item| Queued {
                item,
                is_local: false,
            }));
        }
        let list = "System.Threading.ThreadPoolWorkQueue+WorkStealingQueueList";
        for queue in each(object(list, "_queues").or_else(|| object(list, "s_queues"))) {
            // A slot is cleared when its item is taken.
            items.extend(each(self.reference(&queue, "m_array")).map(|item| Queued {
                item,
                is_local: true,
            }));
        }
        Ok(items)
    }

    fn concurrent_queue(&self, queue: &Object) -> Vec<Object> {
        let mut seen = HashSet::default();
        let segments = iter::successors(self.reference(queue, "_head"), |it| {
            self.reference(it, "_nextSegment")
        });
        let items = |segment: Object| {
            let slots = self.reference(&segment, "_slots")?;
            let head = self.number(&segment, "_headAndTail.Head")? as u32;
            // A slot that is full has the number that follows its position.
            Some((0..slots.length).map_while(move |index| {
                let position = head.wrapping_add(index);
                let slot = self.element(&slots, position % slots.length)?;
                let is_full =
                    self.number(slot.clone(), "SequenceNumber")? as u32 == position.wrapping_add(1);
                self.reference(slot, "Item").filter(|_| is_full)
            }))
        };
        segments
            .take_while(|it| seen.insert(it.address))
            .filter_map(items)
            .flatten()
            .collect()
    }
}
