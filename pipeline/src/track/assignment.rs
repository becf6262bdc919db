//! Minimum-cost assignment in a sparse bipartite graph, in which a row may stay unassigned.
// The crates for this take a dense matrix, and allocate in each call.

/// The Hungarian method with shortest augmenting paths. Its buffers are reused.
#[derive(Debug, Default)]
pub struct AssignmentSolver {
    /// The column and cost of each edge, by row.
    edges: Vec<(usize, f32)>,
    rows: Vec<Row>,
    /// The real columns, and then one for each row that stands for no assignment.
    columns: Vec<Column>,
    real_column_count: usize,
    /// The columns that the current search has reached.
    reached: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Row {
    edges: std::ops::Range<usize>,
    column: Option<usize>,
    potential: f32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Column {
    row: Option<usize>,
    potential: f32,
    /// The length of the shortest path to it so far, and the last row on that path.
    path: Option<(f32, usize)>,
    is_settled: bool,
}

impl AssignmentSolver {
    /// Removes all rows.
    pub fn reset(&mut self, column_count: usize) {
        self.edges.clear();
        self.rows.clear();
        self.columns.clear();
        self.columns.resize(column_count, Column::default());
        self.real_column_count = column_count;
    }

    /// Adds a row with `edges` of a column and a cost, and restores the optimum. An unassigned row
    /// costs 0, so only negative costs matter.
    pub fn add_row(&mut self, edges: impl Iterator<Item = (usize, f32)>) {
        let start = self.edges.len();
        self.edges.extend(edges.filter(|&(_, cost)| cost < 0.0).chain([(self.columns.len(), 0.0)]));
        self.columns.push(Column::default());
        self.rows.push(Row { edges: start..self.edges.len(), column: None, potential: 0.0 });
        let mut next_column = Some(self.find_free_column(self.rows.len() - 1));
        while let Some(column) = next_column {
            let (_, row) = self.columns[column].path.expect("the search reached it");
            self.columns[column].row = Some(row);
            next_column = self.rows[row].column.replace(column);
        }
        for column in self.reached.drain(..) {
            (self.columns[column].path, self.columns[column].is_settled) = (None, false);
        }
    }

    /// Returns the column that `row` is assigned to.
    pub fn get_column(&self, row: usize) -> Option<usize> {
        self.rows[row].column.filter(|&column| column < self.real_column_count)
    }

    /// Whether a row is assigned to `column`.
    pub fn is_assigned(&self, column: usize) -> bool {
        self.columns[column].row.is_some()
    }

    /// Runs Dijkstra's algorithm on the reduced costs, and updates the potentials.
    fn find_free_column(&mut self, new_row: usize) -> usize {
        let Self { edges, rows, columns, reached, .. } = self;
        let (mut row, mut distance) = (new_row, 0.0);
        let free_column = loop {
            for &(index, cost) in &edges[rows[row].edges.clone()] {
                let column = &mut columns[index];
                let length = distance + cost - rows[row].potential - column.potential;
                reached.extend(column.path.is_none().then_some(index));
                if !column.is_settled && column.path.is_none_or(|(best, _)| length < best) {
                    column.path = Some((length, row));
                }
            }
            let unsettled = reached.iter().filter(|&&index| !columns[index].is_settled);
            let lengths = unsettled.filter_map(|&index| Some((columns[index].path?.0, index)));
            let (length, nearest) =
                lengths.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the new row has a free column");
            (distance, columns[nearest].is_settled) = (length, true);
            match columns[nearest].row {
                Some(assigned_row) => row = assigned_row,
                None => break nearest,
            }
        };
        rows[new_row].potential += distance;
        for &index in reached.iter() {
            if let Column { row: Some(row), path: Some((length, _)), is_settled: true, .. } =
                columns[index]
            {
                rows[row].potential += distance - length;
                columns[index].potential -= distance - length;
            }
        }
        free_column
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_minimum_cost(costs: &[[f32; 5]], used_columns: u8) -> f32 {
        let Some((row, rest)) = costs.split_first() else { return 0.0 };
        (0..5)
            .filter(|column| used_columns & (1 << column) == 0)
            .map(|column| row[column] + find_minimum_cost(rest, used_columns | (1 << column)))
            .fold(find_minimum_cost(rest, used_columns), f32::min)
    }

    #[test]
    fn matches_exhaustive_search() {
        let (mut random, mut solver) = (fastrand::Rng::with_seed(1), AssignmentSolver::default());
        for _ in 0..500 {
            let row_count = random.usize(..7);
            let create_row = |_| std::array::from_fn(|_| f32::from(random.i8(-9..6)));
            let costs: Vec<[f32; 5]> = (0..row_count).map(create_row).collect();
            solver.reset(5);
            costs.iter().for_each(|row| solver.add_row(row.iter().copied().enumerate()));
            let get_cost = |row: usize| Some(costs[row][solver.get_column(row)?]);
            let actual: f32 = (0..row_count).filter_map(get_cost).sum();
            assert_eq!(actual, find_minimum_cost(&costs, 0), "{costs:?}");
        }
    }
}
