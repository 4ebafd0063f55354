//! What a gate and its keys have spent of the rates.
//!
//! The file `spent` has the gate's budget. The keys' budgets are spread over the *buckets*
//! `spent.0` to `spent.63`, each of which is read only when one of its keys matters. A gate that has
//! a rate always has `spent`, and that says which buckets exist, so a lost file is noticed too.

use std::{cell::OnceCell, collections::BTreeMap, io, sync::Arc};

use admit::{
    Rate,
    policy::Spent,
    rate::{Budget, Charge, NEVER, Shortage, Spender, Window},
};

use super::{
    Clock, GateDir,
    packed::{self, Found, Packer, Unpacker},
};
use crate::MAX_KEY_BUDGETS;

pub(super) const SPENT: &str = "spent";
const BUCKETS: usize = 64;
/// In a bucket that was damaged, the budget of every key that has none of its own. It is not UTF-8,
/// so no request has this key.
const ANY_KEY: &[u8] = b"\xff";

/// The budgets as of one instant. Changes stay in memory until they are saved.
#[derive(Clone)]
pub(crate) struct Budgets {
    dir: Arc<GateDir>,
    rates: Vec<Rate>,
    /// The gate's clock at that instant.
    pub(crate) clock: Clock,
    gate: Budget,
    /// For each bucket that has a budget, by its number.
    summaries: BTreeMap<usize, Summary>,
    /// Whether `spent` must be written.
    is_changed: bool,
    buckets: Vec<OnceCell<Bucket>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Summary {
    keys: u64,
    /// When the first of their budgets is empty.
    empty_at: u64,
}

#[derive(Clone, Default)]
struct Bucket {
    budgets: BTreeMap<Vec<u8>, Budget>,
    is_changed: bool,
    /// Why its file could not be read. That may pass, so the file must not be replaced.
    error: Option<io::ErrorKind>,
}

fn bucket_of(key: &[u8]) -> usize {
    crc32fast::hash(key) as usize % BUCKETS
}

fn bucket_name(number: usize) -> String {
    format!("{SPENT}.{number}")
}

/// Whether a file with this name has budgets.
pub(super) fn is_file_name(name: &str) -> bool {
    name == SPENT || (0..BUCKETS).any(|number| name == bucket_name(number))
}

/// The file `spent` of a gate that has spent nothing.
pub(crate) fn empty_file() -> Vec<u8> {
    pack_gate(&Clock::default(), &[], &Budget::default(), &BTreeMap::new()).seal()
}

/// Gives a gate empty budgets. This must come before the settings that have its first rate.
pub(crate) fn create(dir: &GateDir) -> io::Result<()> {
    delete(dir)?;
    dir.replace(SPENT, empty_file(), true)
}

/// Deletes the budgets of a gate that has no rate.
pub(crate) fn delete(dir: &GateDir) -> io::Result<()> {
    for (name, _) in dir.list()?.into_iter().filter(|(name, _)| is_file_name(name)) {
        dir.unlink(&name)?;
    }
    Ok(())
}

impl Budgets {
    /// Reads the gate's budget and the time. `clock` is the one that the settings have.
    pub(crate) fn read(dir: &GateDir, rates: &[Rate], clock: &Clock) -> io::Result<Self> {
        let found = packed::read(dir, SPENT, |content| {
            let clock = Clock::decode(content.text()?)?;
            let stored = unpack_rates(content)?;
            let gate = unpack_budget(content, &stored, rates)?;
            let summaries = content.list(|content| {
                let number = usize::try_from(content.word()?).ok().filter(|&n| n < BUCKETS)?;
                Some((number, Summary { keys: content.word()?, empty_at: content.word()? }))
            })?;
            Some((clock, gate, summaries))
        })?;
        // After a reboot, the time must not be before the last charge.
        let latest = match &found {
            Found::Whole((own, ..)) if own.time > clock.time => own,
            _ => clock,
        };
        let mut budgets = Self {
            dir: Arc::new(dir.try_clone()?),
            rates: rates.to_vec(),
            clock: latest.read(),
            gate: Budget::default(),
            summaries: BTreeMap::new(),
            is_changed: false,
            buckets: vec![OnceCell::new(); BUCKETS],
        };
        match found {
            Found::Whole((_, gate, summaries)) => {
                (budgets.gate, budgets.summaries) = (gate, summaries)
            }
            Found::Missing | Found::Damaged => budgets.recover(),
        }
        Ok(budgets)
    }

    /// Stands in for a `spent` that cannot be read. Any bucket may have existed.
    fn recover(&mut self) {
        (self.gate, self.is_changed) = (self.full(Spender::Gate), true);
        if self.has_key_rates() {
            let unknown = Summary { keys: 1, empty_at: 0 };
            self.summaries = (0..BUCKETS).map(|number| (number, unknown)).collect();
            for number in 0..BUCKETS {
                self.tidy(number);
            }
        }
    }

    /// A budget that has spent all of each rate just now.
    fn full(&self, spender: Spender) -> Budget {
        let now = self.clock.time;
        let window = |rate: &Rate| match rate.is_per_key() == (spender == Spender::Key) {
            true => Window {
                charges: [Charge { first: now, last: now, cost: rate.amount() }].into(),
                total: rate.amount(),
                ..Window::default()
            },
            false => Window::default(),
        };
        Budget(self.rates.iter().map(window).collect())
    }

    fn has_key_rates(&self) -> bool {
        self.rates.iter().any(Rate::is_per_key)
    }

    fn bucket(&self, number: usize) -> &Bucket {
        self.buckets[number].get_or_init(|| {
            let found = packed::read(&self.dir, &bucket_name(number), |content| {
                let stored = unpack_rates(content)?;
                content.list(|content| {
                    Some((content.bytes()?.into(), unpack_budget(content, &stored, &self.rates)?))
                })
            });
            match found {
                Ok(Found::Whole(budgets)) => Bucket { budgets, ..Bucket::default() },
                Ok(Found::Missing) if !self.summaries.contains_key(&number) => Bucket::default(),
                lost => Bucket {
                    budgets: [(ANY_KEY.into(), self.full(Spender::Key))].into(),
                    is_changed: lost.is_ok(),
                    error: lost.err().map(|error| error.kind()),
                },
            }
        })
    }

    fn bucket_mut(&mut self, number: usize) -> &mut Bucket {
        self.bucket(number);
        self.buckets[number].get_mut().expect("it has just been read")
    }

    /// Forgets a bucket's empty budgets, and brings its summary up to date.
    fn tidy(&mut self, number: usize) {
        self.bucket(number);
        let Some(bucket) = self.buckets[number].get_mut().filter(|it| it.error.is_none()) else {
            return;
        };
        let before = bucket.budgets.len();
        bucket.budgets.retain(|_, budget| budget.empty_at(&self.rates) > self.clock.time);
        bucket.is_changed |= bucket.budgets.len() < before;
        let empty_at = bucket.budgets.values().map(|budget| budget.empty_at(&self.rates)).min();
        let new = empty_at.map(|empty_at| Summary { keys: bucket.budgets.len() as u64, empty_at });
        let old = match new {
            Some(new) => self.summaries.insert(number, new),
            None => self.summaries.remove(&number),
        };
        self.is_changed |= old != new;
    }

    /// Forgets the empty budgets of the bucket that has had one for longest.
    pub(crate) fn forget_some(&mut self) {
        let first = self.summaries.iter().min_by_key(|(_, summary)| summary.empty_at);
        if let Some((&number, _)) = first.filter(|(_, first)| first.empty_at <= self.clock.time) {
            self.tidy(number);
        }
    }

    pub(crate) fn gate(&self) -> &Budget {
        &self.gate
    }

    fn of_key(&self, key: &[u8]) -> Option<&Budget> {
        let budgets = &self.bucket(bucket_of(key)).budgets;
        budgets.get(key).or_else(|| budgets.get(ANY_KEY))
    }

    /// What the policy needs in order to decide about requests with these keys.
    pub(crate) fn for_policy<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> Spent<&'k [u8]> {
        let kept: u64 = self.summaries.values().map(|summary| summary.keys).sum();
        let next = self.summaries.values().map(|summary| summary.empty_at).min();
        let mut spent = Spent {
            gate: self.gate.clone(),
            spare_keys: MAX_KEY_BUDGETS.saturating_sub(kept as usize),
            next_spare_key: next.unwrap_or(NEVER),
            ..Spent::default()
        };
        for key in keys.take_while(|_| self.has_key_rates()) {
            if let Some(budget) = self.of_key(key) {
                spent.keys.entry(key).or_insert_with(|| budget.clone());
            }
        }
        spent
    }

    /// Changes the budgets that count a request of `key`.
    pub(crate) fn update(
        &mut self,
        key: Option<&[u8]>,
        mut update: impl FnMut(&mut Budget, &[Rate], Spender),
    ) -> io::Result<()> {
        if let Some(key) = key.filter(|_| self.has_key_rates()) {
            let mut budget = self.of_key(key).cloned().unwrap_or_default();
            update(&mut budget, &self.rates, Spender::Key);
            let bucket = self.bucket_mut(bucket_of(key));
            if let Some(error) = bucket.error {
                return Err(error.into());
            }
            bucket.budgets.insert(key.into(), budget);
            bucket.is_changed = true;
            self.tidy(bucket_of(key));
        }
        update(&mut self.gate, &self.rates, Spender::Gate);
        self.is_changed = true;
        Ok(())
    }

    pub(crate) fn note_scarce(&mut self, shortage: Shortage) {
        let until = |gate: &Budget| gate.0.get(shortage.rate).map(|window| window.scarce_until);
        let before = until(&self.gate);
        self.gate.note_scarce(&self.rates, shortage, self.clock.time);
        self.is_changed |= until(&self.gate) != before;
    }

    /// Moves every budget to the `new` rates. Each file names its own rates, so it does no harm if
    /// only some are then saved.
    pub(crate) fn follow(&mut self, new: &[Rate]) {
        let numbers = Vec::from_iter(self.summaries.keys().copied());
        for &number in &numbers {
            self.bucket(number);
        }
        let old = std::mem::replace(&mut self.rates, new.to_vec());
        self.gate.follow(&old, new);
        self.is_changed = true;
        for bucket in self.buckets.iter_mut().filter_map(OnceCell::get_mut) {
            for budget in bucket.budgets.values_mut() {
                budget.follow(&old, new);
            }
            bucket.is_changed = bucket.error.is_none();
        }
        for number in numbers {
            self.tidy(number);
        }
    }

    /// Writes what has changed. A bucket is written before `spent` lists it, and deleted after
    /// `spent` has ceased to, so that a crash never looks like damage.
    pub(crate) fn save(&mut self) -> io::Result<()> {
        let mut emptied = Vec::new();
        for number in 0..BUCKETS {
            if !self.buckets[number].get().is_some_and(|bucket| bucket.is_changed) {
                continue;
            }
            self.tidy(number);
            let budgets = &self.bucket(number).budgets;
            let mut content = Packer::default();
            pack_rates(&mut content, &self.rates);
            content.words([budgets.len() as u64]);
            for (key, budget) in budgets {
                content.bytes(key);
                pack_budget(&mut content, budget);
            }
            match budgets.is_empty() {
                true => emptied.push(number),
                false => content.write(&self.dir, &bucket_name(number))?,
            }
            self.bucket_mut(number).is_changed = false;
        }
        if self.is_changed {
            pack_gate(&self.clock, &self.rates, &self.gate, &self.summaries)
                .write(&self.dir, SPENT)?;
            self.is_changed = false;
        }
        for number in emptied {
            self.dir.unlink(&bucket_name(number))?;
        }
        Ok(())
    }
}

fn pack_gate(
    clock: &Clock,
    rates: &[Rate],
    gate: &Budget,
    summaries: &BTreeMap<usize, Summary>,
) -> Packer {
    let mut content = Packer::default();
    content.bytes(clock.encode().as_bytes());
    pack_rates(&mut content, rates);
    pack_budget(&mut content, gate);
    content.words([summaries.len() as u64]);
    for (&number, summary) in summaries {
        content.words([number as u64, summary.keys, summary.empty_at]);
    }
    content
}

/// Packs what tells the rates apart, which is what [`Rate::replaces`] compares.
fn pack_rates(content: &mut Packer, rates: &[Rate]) {
    content.words([rates.len() as u64]);
    for rate in rates {
        content.words([rate.period().as_micros() as u64, rate.is_per_key().into()]);
        content.bytes(rate.unit().unwrap_or_default().as_bytes());
    }
}

fn unpack_rates(content: &mut Unpacker<'_>) -> Option<Vec<Rate>> {
    content.list(|content| {
        let rate = Rate::new(0, std::time::Duration::from_micros(content.word()?));
        let rate = if content.word()? == 1 { rate.per_key() } else { rate };
        let unit = content.text()?;
        Some(if unit.is_empty() { rate } else { rate.of(unit) })
    })
}

fn pack_budget(content: &mut Packer, budget: &Budget) {
    content.words([budget.0.len() as u64]);
    for window in &budget.0 {
        content.words([window.paced_until, window.scarce_until, window.charges.len() as u64]);
        for charge in &window.charges {
            content.words([charge.first, charge.last, charge.cost]);
        }
    }
}

/// Reads a budget that was packed for the `stored` rates, and moves it to the present `rates`.
fn unpack_budget(content: &mut Unpacker<'_>, stored: &[Rate], rates: &[Rate]) -> Option<Budget> {
    let mut budget = Budget(content.list(|content| {
        let (paced_until, scarce_until) = (content.word()?, content.word()?);
        let mut window = Window { paced_until, scarce_until, ..Window::default() };
        window.charges = content.list(|content| {
            Some(Charge { first: content.word()?, last: content.word()?, cost: content.word()? })
        })?;
        window.total = window.charges.iter().map(|one| one.cost).fold(0, u64::saturating_add);
        Some(window)
    })?);
    budget.follow(stored, rates);
    Some(budget)
}
