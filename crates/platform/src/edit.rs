//! Changes to lists of related objects.

/// A change to a list of related objects.
pub enum Edit<T> {
    Add(Vec<T>),
    Remove(Vec<T>),
    Replace(Vec<T>),
}

impl<T: Ord + Copy> Edit<T> {
    pub fn apply(self, current: &[T]) -> Vec<T> {
        let mut list: Vec<T> = match self {
            Self::Add(added) => [current, &added].concat(),
            Self::Remove(removed) => current.iter().filter(|one| !removed.contains(one)).copied().collect(),
            Self::Replace(all) => all,
        };
        list.sort();
        list.dedup();
        list
    }
}
