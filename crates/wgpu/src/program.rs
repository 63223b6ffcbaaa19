//! Prints a fused program as WGSL statements.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::rc::Rc;

use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Code, Id, Kernel, Level, Pattern, Register, Scalar, Unary};

use crate::address::{Digits, keeps_fours};
use crate::kernels::Placement;
use crate::shader::{Access, FaultUse, Shader};
use crate::sizes::Meaning;

/// The integers that are printed as they are. Any other may follow from a shape, as a stride does.
const LITERALS: RangeInclusive<i32> = -1..=4;

/// Where one copy of a program runs.
pub(crate) struct Place {
    /// The variable that holds the flat index.
    pub index: String,
    /// Whether the lanes are consecutive indices. Otherwise all hold the same element.
    pub spans: bool,
    /// What tells this copy's registers from those of others.
    pub suffix: String,
    /// The condition for its stores and faults.
    pub live: String,
}

impl Place {
    pub fn new(index: &str, spans: bool) -> Self {
        Self { index: index.into(), spans, suffix: String::new(), live: "true".into() }
    }

    /// The copies of a program that one thread runs side by side, at `i0` if `live0`, and so on.
    pub fn parts(count: usize) -> Vec<Self> {
        (0..count)
            .map(|n| Self {
                index: format!("i{n}"),
                spans: true,
                suffix: format!("_{n}"),
                live: format!("live{n}"),
            })
            .collect()
    }
}

pub(crate) fn type_name(kind: Kind) -> &'static str {
    if kind == Kind::Float { "F" } else { "I" }
}

/// The expression for `op` of two values of `kind`.
pub(crate) fn binary(op: Binary, kind: Kind, a: &str, b: &str) -> String {
    let infix = |symbol: &str| format!("{a} {symbol} {b}");
    let call = |function: &str| format!("{function}({a}, {b})");
    let equal = || if kind == Kind::Float { call("equal_f") } else { infix("==") };
    match op {
        Binary::Add => infix("+"),
        Binary::Sub => infix("-"),
        Binary::Mul => infix("*"),
        Binary::Div if kind == Kind::Float => call("div_f"),
        Binary::Div => infix("/"),
        Binary::And => infix("&"),
        Binary::Or => infix("|"),
        Binary::Xor => infix("^"),
        Binary::Pow => call("pow_f"),
        Binary::Mix => call("hash"),
        Binary::Max => call(if kind == Kind::Float { "max_f" } else { "max" }),
        Binary::Min => call(if kind == Kind::Float { "min_f" } else { "min" }),
        Binary::Eq => format!("I({})", equal()),
        Binary::Ne => format!("I(!({}))", equal()),
        Binary::Lt => format!("I({})", infix("<")),
        Binary::Le => format!("I({})", infix("<=")),
        Binary::Shr => format!("bitcast<I>(bitcast<U>({a}) >> bitcast<U>({b}))"),
    }
}

fn unary(op: Unary, x: &str) -> String {
    let function = match op {
        Unary::Neg => "-",
        Unary::Abs => "abs",
        Unary::Exp => "exp_f",
        Unary::Expm1 => "expm1_f",
        Unary::Log => "log_f",
        Unary::Log1p => "log1p_f",
        Unary::Sqrt => "sqrt_f",
        Unary::Sin => "sin_f",
        Unary::Cos => "cos_f",
        Unary::Tanh => "tanh_f",
        Unary::Erf => "erf_f",
        Unary::Floor => "floor",
        Unary::Round => "round",
        Unary::ToFloat => "F",
        Unary::ToInt => "to_int",
        Unary::SortKey => "sort_key",
        Unary::IsNan => return format!("I(is_nan({x}))"),
    };
    format!("{function}({x})")
}

/// Writes statements for one kernel into one shader.
pub(crate) struct Printer<'a> {
    pub shader: &'a mut Shader,
    kernel: &'a Kernel,
    placement: &'a Placement<'a>,
    /// The variable of each register. Each level has its own numbers, so that a shader which runs
    /// one level does not depend on the length of the other.
    names: Rc<[String]>,
    text: String,
}

impl<'a> Printer<'a> {
    pub fn new(shader: &'a mut Shader, kernel: &'a Kernel, placement: &'a Placement) -> Self {
        let mut element_names = (0..).map(|number| format!("r{number}"));
        let mut row_names = (0..).map(|number| format!("row_r{number}"));
        let names = kernel.program.iter().filter_map(|instruction| match instruction.level {
            Level::Element => element_names.next(),
            Level::Row => row_names.next(),
        });
        Self { shader, kernel, placement, names: names.collect(), text: String::new() }
    }

    /// The variable that holds `register` at `place`.
    pub fn name(&self, register: Register, place: &Place) -> String {
        format!("{}{}", self.names[register], place.suffix)
    }

    pub fn statement(&mut self, statement: std::fmt::Arguments) {
        writeln!(self.text, "    {statement}").expect("a string takes any text");
    }

    /// The statements so far.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.text).trim().to_owned()
    }

    /// Everything at one level. A reduction's result is the variable `total` with its number.
    ///
    /// The copies advance together, so that their loads are in flight at once.
    pub fn whole_level(&mut self, level: Level, places: &[Place]) -> String {
        let mut totals = 0;
        for (register, instruction) in self.kernel.program.iter().enumerate() {
            if instruction.level != level {
                continue;
            }
            if let Code::Reduce(..) = instruction.code {
                let name = self.names[register].clone();
                self.statement(format_args!("let {name} = total{totals};"));
                totals += 1;
                continue;
            }
            for place in places {
                self.instruction(register, place);
            }
        }
        for place in places {
            self.stores(level, place);
        }
        self.take()
    }

    /// Any instruction but a reduction.
    pub fn instruction(&mut self, register: Register, place: &Place) {
        let program = &self.kernel.program;
        let kind = type_name(program[register].kind);
        let names = self.names.clone();
        let r = |register: Register| format!("{}{}", names[register], place.suffix);
        let from_bits = |bits: String| format!("bitcast<{kind}>(U({bits}))");
        let value = match program[register].code {
            Code::Scalar(Scalar::Constant(bits)) if kind == "I" => match bits.cast_signed() {
                number if LITERALS.contains(&number) => format!("I({number})"),
                _ => from_bits(self.shader.sizes.pass(Meaning::Constant(bits), bits)),
            },
            Code::Scalar(Scalar::Constant(bits)) => match f32::from_bits(bits) {
                // A compiler turns a product with a literal zero into zero, even if it is NaN.
                number if number.is_normal() => format!("F({number:e}f)"),
                _ => format!("float_from_bits({bits}u)"),
            },
            Code::Scalar(Scalar::Argument(number)) => from_bits(self.shader.scalar(number)),
            Code::Index(ref pattern) => from_bits(self.addresses(pattern, place)),
            Code::Load(source, ref pattern) => from_bits(self.load(source, pattern, place)),
            Code::Gather(source, address) => from_bits(self.gather(source, &r(address))),
            Code::Product => format!("product{}", place.suffix),
            Code::Faulted => {
                self.shader.fault = self.shader.fault.max(FaultUse::Read);
                "I(i32(faulted()))".into()
            }
            Code::Unary(op, x) => unary(op, &r(x)),
            // A compiler takes `x - x` for zero, even if `x` is infinite or NaN.
            Code::Binary(op @ (Binary::Sub | Binary::Div), a, b) if a == b && kind == "F" => {
                binary(op, Kind::Float, &r(a), &format!("rounded({})", r(b)))
            }
            Code::Binary(Binary::Div, a, b) if let Some(divisor) = self.large_constant(b) => {
                format!("signed_quotients({}, {})", r(a), self.shader.sizes.divisor(divisor))
            }
            Code::Binary(op, a, b) => binary(op, program[a].kind, &r(a), &r(b)),
            Code::Select(condition, yes, no) => {
                format!("select({}, {}, {} != I(0))", r(no), r(yes), r(condition))
            }
            Code::Trap(site, value, safe) => {
                self.shader.fault = FaultUse::Raised;
                let site = self.shader.scalar(site);
                let differs = binary(Binary::Ne, program[value].kind, &r(value), &r(safe));
                let call = format!("trap({site}, {differs} != I(0), bitcast<U>({}));", r(value));
                self.if_live(place, &call);
                r(safe)
            }
            Code::Spread(of_row) => self.names[of_row].clone(),
            Code::Reduce(..) => unreachable!("each kind of kernel prints its own reductions"),
        };
        self.statement(format_args!("let {} = {value};", r(register)));
    }

    pub fn stores(&mut self, level: Level, place: &Place) {
        for store in self
            .kernel
            .stores
            .iter()
            .filter(|store| self.kernel.program[store.register].level == level)
        {
            let value = self.name(store.register, place);
            self.store(self.placement.slot(store.value), &place.index, &value, place);
        }
    }

    /// Writes `value` to `slot` at `address`, which is aligned if the lanes span.
    pub fn store(&mut self, slot: usize, address: &str, value: &str, place: &Place) {
        let is_vector = self.shader.lanes == 4 && place.spans;
        let access = if is_vector { Access::WriteVectors } else { Access::Write };
        let buffer = self.shader.buffer(slot, access);
        let call = match self.shader.lanes {
            _ if is_vector => format!("{buffer}_store4({address}, bitcast<U>({value}));"),
            4 => format!("{buffer}_store({address}, bitcast<U>({value}).x);"),
            _ => format!("{buffer}_store({address}, bitcast<U>({value}));"),
        };
        self.if_live(place, &call);
    }

    /// The value of `kind` that [`Self::store`] wrote.
    pub fn reload(&mut self, slot: usize, address: &str, kind: Kind) -> String {
        let load = match self.shader.lanes {
            4 => self.shader.buffer(slot, Access::ReadVectors) + "_load4",
            _ => self.shader.buffer(slot, Access::Read) + "_load",
        };
        format!("bitcast<{}>({load}({address}))", type_name(kind))
    }

    fn if_live(&mut self, place: &Place, statement: &str) {
        self.statement(format_args!("if {} {{ {statement} }}", place.live));
    }

    /// The value of `register`, if it is an integer constant above the literals.
    fn large_constant(&self, register: Register) -> Option<usize> {
        let instruction = &self.kernel.program[register];
        let Code::Scalar(Scalar::Constant(bits)) = instruction.code else { return None };
        let is_large = instruction.kind != Kind::Float && bits.cast_signed() > *LITERALS.end();
        is_large.then_some(bits as usize)
    }

    /// The function that loads from `source`: at an address for each lane, or at one for all.
    fn loader(&mut self, source: Id, for_each_lane: bool) -> String {
        let buffer = self.shader.buffer(self.placement.slot(source), Access::Read);
        let verb = if for_each_lane { "gather" } else { "load" };
        let suffix = if self.placement.kind(source) == Kind::Byte { "_byte" } else { "" };
        format!("{buffer}_{verb}{suffix}")
    }

    /// A load at a computed address, which is clamped to the buffer.
    fn gather(&mut self, source: Id, address: &str) -> String {
        let buffer = self.shader.buffer(self.placement.slot(source), Access::Read);
        let last = format!("{buffer}_length() * {}u - 1u", 4 / self.placement.kind(source).size());
        let loader = self.loader(source, self.shader.lanes == 4);
        format!("{loader}(min(bitcast<U>({address}), U({last})))")
    }

    /// Whether the lanes have different addresses under `pattern`.
    fn varies(&self, pattern: &Pattern, place: &Place) -> bool {
        let shared = pattern.distinct() == 1
            || (pattern.last().stride == 0 && pattern.last().extent.is_multiple_of(4));
        self.shader.lanes == 4 && place.spans && !shared
    }

    fn addresses(&mut self, pattern: &Pattern, place: &Place) -> String {
        let index = &place.index;
        if !self.varies(pattern, place) {
            self.shader.address(pattern, index, Digits::Dynamic)
        } else if pattern.last().extent.is_multiple_of(4) {
            let first = self.shader.address(pattern, index, Digits::Dynamic);
            format!("{first} + vec4u(0, 1, 2, 3) * {}", self.shader.last_stride(pattern))
        } else {
            let indices = format!("({index} + vec4u(0, 1, 2, 3))");
            self.shader.address(pattern, &indices, Digits::DynamicLanes)
        }
    }

    fn load(&mut self, source: Id, pattern: &Pattern, place: &Place) -> String {
        let varies = self.varies(pattern, place);
        if varies && self.placement.kind(source) != Kind::Byte && keeps_fours(pattern) {
            let buffer = self.shader.buffer(self.placement.slot(source), Access::ReadVectors);
            let address = self.shader.address(pattern, &place.index, Digits::Dynamic);
            return format!("{buffer}_load4({address})");
        }
        format!("{}({})", self.loader(source, varies), self.addresses(pattern, place))
    }
}
