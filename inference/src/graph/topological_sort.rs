//! Topological sorting.

/// The items reachable from `roots`, each after its dependencies, depth first. An item on a cycle
/// precedes one of its dependencies.
pub fn sort_topologically<I: DoubleEndedIterator<Item = usize>>(
    count: usize,
    roots: impl DoubleEndedIterator<Item = usize>,
    get_dependencies: impl Fn(usize) -> I,
) -> Vec<usize> {
    enum Visit {
        Enter(usize),
        Leave(usize),
    }
    let mut entered = vec![false; count];
    let mut order = Vec::with_capacity(count);
    let mut stack: Vec<Visit> = roots.rev().map(Visit::Enter).collect();
    while let Some(visit) = stack.pop() {
        match visit {
            Visit::Enter(item) if !entered[item] => {
                entered[item] = true;
                stack.push(Visit::Leave(item));
                stack.extend(get_dependencies(item).rev().map(Visit::Enter));
            }
            Visit::Enter(_) => {}
            Visit::Leave(item) => order.push(item),
        }
    }
    order
}
