//! Bounds a server's open connections by eviction, so that idle ones cannot lock others out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::thread::lock;

/// The connections of one server. Clones share them.
#[derive(Clone)]
pub struct ConnectionLimiter(Arc<Shared>);

/// One connection's registration. Drop it when the connection has closed.
pub struct ConnectionSlot {
    limiter: ConnectionLimiter,
    id: u64,
}

struct Shared {
    max_connections: usize,
    table: Mutex<Table>,
    slot_dropped: Condvar,
}

#[derive(Default)]
struct Table {
    next_id: u64,
    open: BTreeMap<u64, Entry>,
    /// Connections that are evicted and whose slots are not yet dropped.
    closing_count: usize,
}

struct Entry {
    peer: IpAddr,
    /// `None` while the connection is protected from eviction.
    evictable_since: Option<Instant>,
    close: Box<dyn FnOnce() + Send>,
}

impl ConnectionLimiter {
    /// Creates a limiter with no connections.
    pub fn new(max_connections: usize) -> Self {
        let (table, slot_dropped) = Default::default();
        Self(Arc::new(Shared { max_connections, table, slot_dropped }))
    }

    /// Registers an evictable connection; `close` is called if it is evicted.
    ///
    /// Above `max_connections` this evicts one: of the address that has the most evictable
    /// connections, the oldest. That is the new connection only if all others are protected.
    pub fn admit_connection(
        &self,
        peer: IpAddr,
        close: impl FnOnce() + Send + 'static,
    ) -> ConnectionSlot {
        let mut table = self.lock_table();
        let id = table.next_id;
        table.next_id += 1;
        let entry = Entry { peer, evictable_since: Some(Instant::now()), close: Box::new(close) };
        table.open.insert(id, entry);
        let evicted = (table.open.len() > self.0.max_connections).then(|| table.evict_entry());
        drop(table);
        if let Some(entry) = evicted.flatten() {
            (entry.close)();
        }
        ConnectionSlot { limiter: self.clone(), id }
    }

    /// Blocks until fewer than `max_closing` evicted connections are open, or for `timeout`.
    pub(crate) fn wait_for_evictions(&self, max_closing: usize, timeout: Duration) {
        let is_at_limit = |table: &mut Table| table.closing_count >= max_closing;
        drop(self.0.slot_dropped.wait_timeout_while(self.lock_table(), timeout, is_at_limit));
    }

    fn lock_table(&self) -> MutexGuard<'_, Table> {
        lock(&self.0.table)
    }
}

impl Table {
    fn evict_entry(&mut self) -> Option<Entry> {
        let evictable = || self.open.iter().filter(|(_, entry)| entry.evictable_since.is_some());
        let mut peer_counts = HashMap::<IpAddr, usize>::new();
        for (_, entry) in evictable() {
            *peer_counts.entry(entry.peer).or_default() += 1;
        }
        let (&id, _) = evictable()
            .min_by_key(|(_, entry)| (Reverse(peer_counts[&entry.peer]), entry.evictable_since))?;
        self.closing_count += 1;
        self.open.remove(&id)
    }
}

impl ConnectionSlot {
    /// Protects the connection from eviction, or makes it the newest evictable connection.
    pub fn set_protected(&self, is_protected: bool) {
        if let Some(entry) = self.limiter.lock_table().open.get_mut(&self.id) {
            entry.evictable_since = (!is_protected).then(Instant::now);
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut table = self.limiter.lock_table();
        if table.open.remove(&self.id).is_none() {
            table.closing_count -= 1;
            self.limiter.0.slot_dropped.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_oldest_unprotected_connection_of_largest_peer() {
        let (limiter, (sender, evicted)) = (ConnectionLimiter::new(4), std::sync::mpsc::channel());
        let admit = |host: u8, name: &'static str| {
            let sender = sender.clone();
            limiter.admit_connection([10, 0, 0, host].into(), move || sender.send(name).unwrap())
        };
        let slots = [admit(1, "other peer"), admit(2, "protected"), admit(2, "a"), admit(2, "b")];
        slots[1].set_protected(true);
        let newer_slots = [admit(2, "c"), admit(2, "d")];
        assert_eq!(evicted.try_iter().collect::<Vec<_>>(), ["a", "b"]);

        slots.iter().chain(&newer_slots).for_each(|slot| slot.set_protected(true));
        let _rejected_slot = admit(3, "rejected");
        drop(newer_slots);
        let _admitted_slot = admit(3, "admitted");
        assert_eq!(evicted.try_iter().collect::<Vec<_>>(), ["rejected"]);
    }
}
