use super::*;
use crate::calibration::Calibration;
use crate::lower;
use crate::plan::{Command, Placement, Schedule};
use crate::program::{ALIGNMENT, Board, Target, TensorLayout};
use crate::random_model::{create_graph, create_model_and_input, get_seeds};
use crate::tensor::InputSize;

const PI_5: Target = Target {
    lanes: 8,
    stored_bytes: 2,
    wide_bytes: 2,
    weight_bytes: 2,
    prefers_int16: false,
    supports_int8: true,
    board: Board::Pi5,
};
const TARGETS: [Target; 4] = [
    PI_5,
    Target { wide_bytes: 4, weight_bytes: 4, prefers_int16: true, ..PI_5 },
    Target { lanes: 16, wide_bytes: 4, ..PI_5 },
    Target {
        lanes: 4,
        stored_bytes: 4,
        wide_bytes: 4,
        weight_bytes: 4,
        prefers_int16: false,
        supports_int8: false,
        board: Board::Pi4,
    },
];

#[test]
fn accepts_planner_output_for_random_graphs_sizes_and_worker_counts() {
    for seed in get_seeds(150) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (graph, target) = (create_graph(seed), TARGETS[seed as usize % TARGETS.len()]);
        let is_int8 = target.supports_int8 && (seed as usize / TARGETS.len()).is_multiple_of(2);
        let table = is_int8.then(|| create_model_and_input(seed).0.calibration).flatten();
        let calibration = table.map(|table| Calibration { table, covers_photographs: false });
        let program = lower::lower_graph(&graph, target, None, calibration.as_ref()).program;
        let size = InputSize::new(32 * random.usize(1..=40), 32 * random.usize(1..=40)).unwrap();
        let plan = Schedule::new(&program, size, random.usize(1..=9)).create_plan(&program);
        assert_eq!(ValidPlan::new(Arc::new(program), plan).err(), None, "seed {seed}");
    }
}

/// The error for a valid plan after `corrupt` has modified it.
fn get_validation_error(corrupt: impl FnOnce(&mut Program, &mut Plan)) -> ValidationError {
    let mut program = lower::lower_graph(&create_graph(4), TARGETS[0], None, None).program;
    let mut plan =
        Schedule::new(&program, InputSize::new(640, 640).unwrap(), 4).create_plan(&program);
    assert!(ValidPlan::new(Arc::new(program.clone()), plan.clone()).is_ok());
    corrupt(&mut program, &mut plan);
    ValidPlan::new(Arc::new(program), plan).err().expect("validation accepted the corrupt plan")
}

macro_rules! assert_rejected {
    ($pattern:pat, $corrupt:expr) => {
        let error = get_validation_error($corrupt);
        assert!(matches!(error, $pattern), "{error:?}");
    };
}

/// The first phase's largest map, which the next phase reads.
fn get_first_map(plan: &mut Plan) -> &mut Placement {
    let maps = plan
        .placements
        .iter_mut()
        .filter(|it| matches!(it.buffer, Buffer::Shared(_)) && it.phases.start == 0);
    maps.max_by_key(|it| it.bytes.len()).unwrap()
}

fn get_first_commands(plan: &mut Plan) -> &mut Vec<Command> {
    &mut plan.phases[0].tasks[0].commands
}

#[test]
fn rejects_invalid_placements() {
    use ValidationError::*;
    assert_rejected!(Unplaced(Buffer::Shared(_)), |_, plan| {
        let buffer = get_first_map(plan).buffer;
        plan.placements.retain(|it| it.buffer != buffer);
    });
    assert_rejected!(Unplaced(Buffer::Scratch { .. }), |_, plan| {
        plan.placements.retain(|it| it.buffer != Buffer::Scratch { phase: 0, worker: 3 });
    });
    assert_rejected!(PlacedTwice(_), |_, plan| plan.placements.push(plan.placements[0].clone()));
    assert_rejected!(OutOfBounds(_), |_, plan| plan.arena_bytes -= 1);
    assert_rejected!(Misaligned(_), |_, plan| get_first_map(plan).bytes.start += 2);
    assert_rejected!(TooSmall(_), |_, plan| get_first_map(plan).bytes.end -= 1);
    assert_rejected!(NotLive(..), |_, plan| get_first_map(plan).phases.end -= 1);
}

#[test]
fn rejects_overlapping_but_accepts_adjacent_buffers() {
    // Puts a worker's scratch so that it starts `offset` bytes into a map, far from all else.
    let arrange = |plan: &mut Plan, offset: fn(isize, isize) -> isize| {
        let start = 2 * plan.arena_bytes;
        plan.arena_bytes *= 4;
        let map = get_first_map(plan);
        let length = map.bytes.len();
        map.bytes = start..start + length;
        let scratch = Buffer::Scratch { phase: 0, worker: 0 };
        let scratch = plan.placements.iter_mut().find(|it| it.buffer == scratch).unwrap();
        let first = start.strict_add_signed(offset(length as isize, scratch.bytes.len() as isize));
        scratch.bytes = first..first + scratch.bytes.len();
    };
    const LINE: isize = ALIGNMENT as isize;
    let overlaps: [fn(isize, isize) -> isize; 4] =
        [|_, _| 0, |_, _| LINE, |map, _| map - LINE, |_, scratch| LINE - scratch];
    for offset in overlaps {
        assert_rejected!(ValidationError::Overlap(..), |_, plan| arrange(plan, offset));
    }
    assert_rejected!(ValidationError::Overlap(..), |program, plan| {
        arrange(plan, |map, _| map);
        assert!(ValidPlan::new(Arc::new(program.clone()), plan.clone()).is_ok());
        get_first_map(plan).bytes.end += 1;
    });
}

#[test]
fn rejects_invalid_rings() {
    assert_rejected!(ValidationError::Rings(0), |_, plan| plan.phases[0].rings[0].offset += 2);
    // The stem's result lies over the last line of the pixels that it is made from.
    assert_rejected!(ValidationError::MissingRow(0, _), |program, plan| {
        let phase = &mut plan.phases[0];
        let bytes = |id: usize| phase.rings[id].rows * program.get_row_bytes(id, plan.size);
        (phase.rings[0].offset, phase.rings[1].offset) = (0, bytes(0) - ALIGNMENT);
    });
    assert_rejected!(ValidationError::Rings(0), |_, plan| plan.phases[0].scratch_bytes -=
        ALIGNMENT);
    // A row is overwritten before its last reader has run.
    assert_rejected!(ValidationError::MissingRow(0, _), |_, plan| plan.phases[0].rings[0].rows -=
        1);
}

#[test]
fn rejects_invalid_commands() {
    use ValidationError::*;
    assert_rejected!(MissingRow(..), |_, plan| get_first_commands(plan).clear());
    assert_rejected!(MissingRow(..), |_, plan| get_first_commands(plan).reverse());
    assert_rejected!(Malformed(0), |_, plan| get_first_commands(plan)[0].rows.end = 641);
    assert_rejected!(Malformed(0), |_, plan| get_first_commands(plan)[0].blocks.end += 1);
    assert_rejected!(MissingRow(..), |_, plan| drop(plan.phases.last_mut().unwrap().tasks.pop()));
}

#[test]
fn rejects_data_races_between_tasks() {
    assert_rejected!(ValidationError::WrittenTwice(..), |_, plan| {
        let tasks = &mut plan.phases[0].tasks;
        tasks.push(tasks[0].clone());
    });
    // A task reads rows that another writes, with no barrier between them.
    assert_rejected!(ValidationError::MissingRow(..), |_, plan| {
        let tasks = &mut plan.phases[0].tasks;
        let mut second = tasks[0].clone();
        second.commands = tasks[0].commands.split_off(1);
        tasks.push(second);
    });
}

#[test]
fn rejects_mismatched_operands() {
    assert_rejected!(ValidationError::Operands(1), |program, _| program.layers[1].inputs[0]
        .blocks
        .end += 1);
    assert_rejected!(ValidationError::Operands(1), |program, _| program.layers[1].inputs[0]
        .layer = 1);
    // A consumer reads pixels that a sparse mask leaves unwritten.
    assert_rejected!(ValidationError::Operands(_), |program, _| program
        .layers
        .last_mut()
        .unwrap()
        .sparse_mask = None);
    assert_rejected!(ValidationError::Operands(_), |program, _| {
        program.layers.last_mut().unwrap().sparse_mask.as_mut().unwrap().radius += 1;
    });
    assert_rejected!(ValidationError::Operands(1), |program, _| program.layers[1].stride *= 2);
    assert_rejected!(ValidationError::Operands(_), |program, _| program.layers[1].layout =
        TensorLayout::Wide);
}
