//! Prints a fused program as WGSL statements.

use std::fmt::Write;

use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Code, Id, Kernel, Level, Pattern, Register, Scalar, Unary};

use crate::kernels::Placement;
use crate::shader::{Access, FaultUse, Shader, keeps_fours};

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
    text: String,
}

impl<'a> Printer<'a> {
    pub fn new(shader: &'a mut Shader, kernel: &'a Kernel, placement: &'a Placement) -> Self {
        Self { shader, kernel, placement, text: String::new() }
    }

    pub fn line(&mut self, statement: std::fmt::Arguments) {
        writeln!(self.text, "{statement}").expect("a string takes any text");
    }

    /// The statements so far.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    /// Everything at one level. A reduction's result is the variable `total` with its number.
    ///
    /// The copies advance together, so that their loads are in flight at once.
    pub fn whole_level(&mut self, level: Level, places: &[Place]) -> String {
        let mut totals = 0..;
        for (register, step) in
            self.kernel.program.iter().enumerate().filter(|(_, step)| step.level == level)
        {
            match step.code {
                Code::Reduce(..) => self
                    .line(format_args!("let r{register} = total{};", totals.next().unwrap_or(0))),
                _ => places.iter().for_each(|place| self.instruction(register, place)),
            }
        }
        places.iter().for_each(|place| self.stores(level, place));
        self.take()
    }

    /// Any instruction but a reduction.
    pub fn instruction(&mut self, register: Register, place: &Place) {
        let program = &self.kernel.program;
        let (kind, r) = (type_name(program[register].kind), |register: Register| {
            format!("r{register}{}", place.suffix)
        });
        let from_bits = |bits: String| format!("bitcast<{kind}>(U({bits}))");
        let value = match program[register].code {
            Code::Scalar(Scalar::Constant(bits)) if kind == "I" => {
                format!("I({})", bits.cast_signed())
            }
            Code::Scalar(Scalar::Constant(bits)) => match f32::from_bits(bits) {
                // A compiler turns a product with a literal zero into zero, even if it is NaN.
                number if number.is_normal() => format!("F({number:e}f)"),
                _ => format!("float_from_bits({bits}u)"),
            },
            Code::Scalar(Scalar::Word(word)) => from_bits(self.shader.word(word)),
            Code::Index(ref pattern) => from_bits(self.addresses(pattern, place)),
            Code::Load(source, ref pattern) => from_bits(self.load(source, pattern, place)),
            Code::Gather(source, address) => {
                let (buffer, unit) = (
                    self.shader.buffer(self.placement.slot(source), Access::Read),
                    self.unit(source),
                );
                let (per_word, reader) = (
                    4 / self.placement.kind(source).size(),
                    if self.shader.lanes == 4 { "s_at" } else { "" },
                );
                from_bits(format!(
                    "{buffer}_{unit}{reader}(min(bitcast<U>({}), U({buffer}_words() * {per_word}u - 1u)))",
                    r(address)
                ))
            }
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
            Code::Binary(op, a, b) => binary(op, program[a].kind, &r(a), &r(b)),
            Code::Select(condition, yes, no) => {
                format!("select({}, {}, {} != I(0))", r(no), r(yes), r(condition))
            }
            Code::Trap(word, value, safe) => {
                self.shader.fault = FaultUse::Raised;
                let (site, live, differs) = (
                    self.shader.word(word),
                    &place.live,
                    binary(Binary::Ne, program[value].kind, &r(value), &r(safe)),
                );
                self.line(format_args!(
                    "if {live} {{ trap({site}, {differs} != I(0), bitcast<U>({})); }}",
                    r(value)
                ));
                r(safe)
            }
            Code::Spread(line) => format!("r{line}"),
            Code::Reduce(..) => unreachable!("each kind of kernel prints its own reductions"),
        };
        self.line(format_args!("let {} = {value};", r(register)));
    }

    pub fn stores(&mut self, level: Level, place: &Place) {
        for store in self
            .kernel
            .stores
            .iter()
            .filter(|store| self.kernel.program[store.register].level == level)
        {
            let value = format!("r{}{}", store.register, place.suffix);
            self.store(self.placement.slot(store.value), &place.index, &value, place);
        }
    }

    /// Writes `value` to `slot` at `address`, which is aligned if the lanes span.
    pub fn store(&mut self, slot: usize, address: &str, value: &str, place: &Place) {
        let (access, writer, lane) = match (self.shader.lanes, place.spans) {
            (4, true) => (Access::WriteFour, "four", ""),
            (4, false) => (Access::Write, "word", ".x"),
            _ => (Access::Write, "word", ""),
        };
        let buffer = self.shader.buffer(slot, access);
        self.line(format_args!(
            "if {} {{ {buffer}_set_{writer}({address}, bitcast<U>({value}){lane}); }}",
            place.live
        ));
    }

    /// The value of `kind` that [`Self::store`] wrote.
    pub fn fetch(&mut self, slot: usize, address: &str, kind: Kind) -> String {
        let (access, reader) = if self.shader.lanes == 4 {
            (Access::ReadFour, "four")
        } else {
            (Access::Read, "word")
        };
        format!(
            "bitcast<{}>({}_{reader}({address}))",
            type_name(kind),
            self.shader.buffer(slot, access)
        )
    }

    fn unit(&self, source: Id) -> &'static str {
        if self.placement.kind(source) == Kind::Byte { "byte" } else { "word" }
    }

    /// Whether the lanes have different addresses under `pattern`.
    fn varies(&self, pattern: &Pattern, place: &Place) -> bool {
        let shared = pattern.distinct() == 1
            || (pattern.last().stride == 0 && pattern.last().extent.is_multiple_of(4));
        self.shader.lanes == 4 && place.spans && !shared
    }

    fn addresses(&mut self, pattern: &Pattern, place: &Place) -> String {
        let (index, last) = (&place.index, pattern.last());
        if !self.varies(pattern, place) {
            self.shader.address(pattern, index)
        } else if last.extent.is_multiple_of(4) {
            format!(
                "{} + vec4u(0, 1, 2, 3) * ({}u + p.zero)",
                self.shader.address(pattern, index),
                last.stride as u32
            )
        } else {
            self.shader.address(pattern, &format!("({index} + vec4u(0, 1, 2, 3))"))
        }
    }

    fn load(&mut self, source: Id, pattern: &Pattern, place: &Place) -> String {
        let (slot, unit, varies) =
            (self.placement.slot(source), self.unit(source), self.varies(pattern, place));
        if varies && unit == "word" && keeps_fours(pattern) {
            return format!(
                "{}_four({})",
                self.shader.buffer(slot, Access::ReadFour),
                self.shader.address(pattern, &place.index)
            );
        }
        let reader = if varies { "s_at" } else { "" };
        format!(
            "{}_{unit}{reader}({})",
            self.shader.buffer(slot, Access::Read),
            self.addresses(pattern, place)
        )
    }
}
