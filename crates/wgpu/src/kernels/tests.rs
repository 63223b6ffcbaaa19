use wgrad_core::plan::{Code, Instruction, Operand, Pattern, Product, Store, Unary};

use super::*;
use crate::choice::Choice;
use crate::tiles::Tile;

const HARDWARE: Hardware = Hardware {
    subgroup_lanes: 32,
    matrices: None,
    lane_stores: true,
    int64: true,
    bindings: 16,
    scalars: 26,
    workgroup_bytes: 32 << 10,
    buffer_bytes: 1 << 30,
    units: 48,
    is_software: false,
};
const PLACEMENT: Placement =
    Placement { slot_of: &[0, 1, 2], kinds: &[Kind::Float; 3], scratch: 3 };

/// The kernel that stores the last of `codes`.
fn kernel(work: Work, codes: Vec<Code>) -> Kernel {
    let instruction = |code| Instruction { code, kind: Kind::Float, level: Level::Element };
    let stores = vec![Store { value: 2, register: codes.len() - 1 }];
    Kernel { work, program: codes.into_iter().map(instruction).collect(), stores }
}

/// The dispatch that copies through `pattern`.
fn copy(pattern: Pattern) -> Dispatch {
    let count = pattern.count();
    map(&kernel(Work::Map(count), vec![Code::Load(0, pattern)]), &PLACEMENT, &HARDWARE, count)
}

fn row_major_product(batches: usize, [rows, columns, depth]: [usize; 3]) -> Product {
    let operand = |source, outer: (usize, i64), inner: (usize, i64)| Operand {
        source,
        batch: Pattern::new([(batches, (outer.0 * inner.0) as i64)]),
        outer: Pattern::new([outer]),
        inner: Pattern::new([inner]),
        patches: None,
    };
    Product {
        left: operand(0, (rows, depth as i64), (depth, 1)),
        right: operand(1, (columns, 1), (depth, columns as i64)),
        mixed_precision: false,
        tiled: false,
    }
}

/// The dispatch for `tanh` of such a product, with a small tile.
fn matmul(batches: usize, sizes: [usize; 3]) -> Dispatch {
    let product = row_major_product(batches, sizes);
    let codes = vec![Code::Product, Code::Unary(Unary::Tanh, 0)];
    let kernel = kernel(Work::Product(product.clone().into()), codes);
    let choice = Choice { tile: Tile::SMALL_DEEP, splits: 1 };
    let mut lowered = product::lower(&kernel, &product, None, &PLACEMENT, &HARDWARE, choice);
    lowered.remove(0).dispatches.remove(0)
}

#[test]
fn shapes_of_one_class_share_a_shader() {
    let swap = |shape: [usize; 3]| copy(Pattern::permutation(&shape, &[1, 0, 2]));
    for [small, large] in
        [[swap([3, 5, 8]), swap([70, 19, 64])], [matmul(1, [1, 8, 4]), matmul(9, [333, 100, 52])]]
    {
        assert_eq!(small.source.wgsl, large.source.wgsl);
        assert!(small.params != large.params);
    }
}

#[test]
fn rows_that_may_change_take_few_tiles_on_any_adapter() {
    let smallest = Hardware { workgroup_bytes: 16 << 10, lane_stores: false, ..HARDWARE };
    for hardware in [HARDWARE, smallest, Hardware { is_software: true, units: 2, ..smallest }] {
        for [columns, depth] in [[10, 784], [64, 8], [128, 128], [512, 100_000]] {
            let mut tiles = Vec::new();
            for rows in (3..5000).step_by(6) {
                let product = row_major_product(1, [rows, columns, depth]);
                let tile = Tiling::default().choose(&product, &hardware).tile;
                if tile != Tile::DIRECT && !tiles.contains(&tile) {
                    tiles.push(tile);
                }
            }
            assert!(tiles.len() <= 3, "{columns} columns and a depth of {depth}: {tiles:?}");
        }
    }
}

#[test]
fn a_stored_tuning_names_its_tile_as_before() {
    let stored = r#"{"rows": 128, "columns": 128, "depth": 8, "thread_rows": 16, "thread_columns": 8,
        "slices": 1, "pages": 2, "transposes": true, "cooperative": false}"#;
    assert_eq!(serde_json::from_str::<Tile>(stored).unwrap(), Tile::LARGE);
}

#[test]
fn sizes_past_the_immediates_go_to_a_buffer() {
    let reversed: Vec<_> = (0..12).rev().collect();
    let dispatch = copy(Pattern::permutation(&[3; 12], &reversed));
    assert_eq!((dispatch.params.len(), dispatch.uniform.len()), (32, 4));
}

/// FXC, the default compiler of DirectX 12, folds `i % 4u` to 1 if `i` has a term `1u | p.zero`.
#[test]
fn constants_are_hidden_by_addition_alone() {
    let printed = copy(Pattern::new([(8, 0)])).source.wgsl;
    assert!(printed.contains("(0u + p.zero)"));
    for (name, source) in wgrad_shaders::TEMPLATES.iter().chain([&("the kernel", &*printed)]) {
        let [all, added] = ["p.zero", "+ p.zero"].map(|text| source.matches(text).count());
        assert_eq!(all, added, "in {name}");
    }
}

/// The sample shows what the product's templates become. It begins after `common.wgsl`.
#[test]
fn the_sample_is_what_the_templates_give() {
    let wgsl = matmul(1, [64, 64, 64]).source.wgsl;
    let own_part = &wgsl[wgsl.find("// What the product kernels share").unwrap()..];
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/matmul_tanh.wgsl");
    if std::env::var_os("WGRAD_WRITE_SAMPLE").is_some() {
        std::fs::write(path, own_part).unwrap();
    }
    let sample = std::fs::read_to_string(path).unwrap();
    assert!(sample.lines().eq(own_part.lines()), "set WGRAD_WRITE_SAMPLE to write {path} again");
}
