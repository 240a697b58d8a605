//! `max_parallel`.

use std::collections::HashSet;
use std::num::NonZeroU32;

use crate::machine::Machine;

/// By machine id.
#[derive(Default)]
pub struct Slots {
    holding: HashSet<String>,
    /// Those that have had their turn. One that is blocked must not hold up the others.
    through: HashSet<String>,
}

impl Slots {
    /// Splits the machines into those that may move, and those that must wait for a slot.
    pub fn admit(
        &mut self,
        machines: Vec<Machine>,
        most: Option<NonZeroU32>,
    ) -> (Vec<Machine>, Vec<Machine>) {
        let Some(most) = most else { return (machines, Vec::new()) };
        // One that an earlier run began is on its way out already, however many those are.
        let holds =
            |it: &&Machine| self.holding.contains(&it.id) || it.mark().is_some() || !it.is_alive();
        self.holding = machines
            .iter()
            .filter(holds)
            .map(|it| it.id.clone())
            .filter(|id| !self.through.contains(id))
            .collect();
        machines.into_iter().partition(|machine| {
            if self.holding.len() < most.get() as usize && !self.through.contains(&machine.id) {
                self.holding.insert(machine.id.clone());
            }
            self.holding.contains(&machine.id) || self.through.contains(&machine.id)
        })
    }

    pub fn vacate(&mut self, machine: &Machine) {
        if self.holding.remove(&machine.id) {
            self.through.insert(machine.id.clone());
        }
    }
}
