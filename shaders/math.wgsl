// The scalar primitives. Drivers may assume that there is no NaN, and several built-ins are only
// accurate in absolute terms, so special values are tested by their bits and small arguments get
// a series.

fn float_from_bits(bits: u32) -> F { return F(bitcast<f32>(bits + p.zero)); }
// `x` as rounded. The compiler can neither regroup nor fuse arithmetic across this.
fn rounded(x: F) -> F { return bitcast<F>(bitcast<U>(x) + p.zero); }
fn infinity() -> F { return float_from_bits(0x7f800000u); }
fn nan() -> F { return float_from_bits(0x7fc00000u); }
fn magnitude_bits(x: F) -> U { return bitcast<U>(x) & U(0x7fffffffu); }
fn is_nan(x: F) -> Mask { return magnitude_bits(x) > U(0x7f800000u); }
fn is_finite(x: F) -> Mask { return magnitude_bits(x) < U(0x7f800000u); }
fn keep_nan(result: F, x: F) -> F { return select(result, x, is_nan(x)); }
fn with_sign_of(size: F, x: F) -> F { return bitcast<F>(bitcast<U>(size) | (bitcast<U>(x) & U(0x80000000u))); }

fn max_f(a: F, b: F) -> F { return keep_nan(keep_nan(max(a, b), a), b); }
fn min_f(a: F, b: F) -> F { return keep_nan(keep_nan(min(a, b), a), b); }
fn equal_f(a: F, b: F) -> Mask { return (a == b) & !is_nan(a); }

{% macro horner(x, coefficients) -%}
{% for c in coefficients[:-1] %}F({{ c }}) + {{ x }} * ({% endfor %}F({{ coefficients[-1] }}){{ ")" * (coefficients | length - 1) }}
{%- endmacro %}

fn exp_f(x: F) -> F { return keep_nan(exp(x), x); }

fn expm1_f(x: F) -> F {
    let series = x * ({{ horner("x", ["1.0", "1.0 / 2", "1.0 / 6", "1.0 / 24", "1.0 / 120", "1.0 / 720", "1.0 / 5040"]) }});
    return select(exp_f(x) - 1.0, series, abs(x) < F(0.35));
}

// log(1 + x) = 2 atanh(x / (2 + x)), for |x| < 0.4.
fn log1p_series(x: F) -> F {
    let s = x / (2.0 + x);
    let z = s * s;
    return s * ({{ horner("z", ["2.0", "2.0 / 3", "2.0 / 5", "2.0 / 7", "2.0 / 9", "2.0 / 11"]) }});
}

fn log_f(x: F) -> F {
    let ordinary = select(log(x), log1p_series(x - 1.0), abs(x - 1.0) < F(0.4));
    return select(select(select(x, ordinary, is_finite(x)), -infinity(), x == F(0.0)), nan(), x < F(0.0));
}

fn log1p_f(x: F) -> F { return select(log_f(1.0 + x), log1p_series(x), abs(x) < F(0.4)); }

// A large number in quarter turns, modulo four, as a fraction of 2³²: its integer mantissa times
// the 64 bits of 2/π that matter at its exponent.
fn quarter_turns(x: f32) -> u32 {
    var two_over_pi = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u);
    let bits = bitcast<u32>(x);
    let mantissa = (bits & 0x7fffffu) | 0x800000u;
    let first = max((bits >> 23u) & 255u, 120u) - 120u;
    let words = vec3(two_over_pi[first / 32u], two_over_pi[first / 32u + 1u], two_over_pi[first / 32u + 2u]);
    let window = (words.xy << vec2(first % 32u)) | ((words.yz >> vec2(1u)) >> vec2(31u - first % 32u));
    let turns = mantissa * window.x + u32(f32(mantissa) * f32(window.y) * 2.3283064e-10);
    return select(turns, 0u - turns, x < 0.0);
}

// sin(x + quarters π/2). Near zero, π/2 is taken off in three parts, whose multiples are exact.
fn turned_sine(x: F, quarters: i32) -> F {
    let turns = round(x * 0.63661977);
    let high = fma(turns, F(-1.5703125), x);
    let middle = fma(turns, F(-4.837512969970703e-4), rounded(high));
    var r = fma(turns, F(-7.549789954891882e-8), rounded(middle));
    var quadrant = I(turns);
    let is_far = abs(x) > F(4096.0);
    if any(is_far) {
        let far = U({% for lane in ([".x", ".y", ".z", ".w"] if lanes == 4 else [""]) %}quarter_turns(x{{ lane }}), {% endfor %});
        quadrant = select(quadrant, I((far + 0x20000000u) >> U(30u)), is_far);
        r = select(r, F(bitcast<I>(far << U(2u))) * 3.6572952e-10, is_far);
    }
    quadrant += quarters;
    let z = r * r;
    let sine = r * ({{ horner("z", ["1.0", "-1.0 / 6", "1.0 / 120", "-1.0 / 5040", "1.0 / 362880"]) }});
    let cosine = {{ horner("z", ["1.0", "-1.0 / 2", "1.0 / 24", "-1.0 / 720", "1.0 / 40320", "-1.0 / 3628800"]) }};
    let size = select(sine, cosine, (quadrant & I(1)) != I(0));
    return select(nan(), select(size, -size, (quadrant & I(2)) != I(0)), is_finite(x));
}

fn sin_f(x: F) -> F { return turned_sine(x, 0); }
fn cos_f(x: F) -> F { return turned_sine(x, 1); }

fn tanh_f(x: F) -> F {
    let z = x * x;
    let series = x * ({{ horner("z", ["1.0", "-1.0 / 3", "2.0 / 15", "-17.0 / 315", "62.0 / 2835"]) }});
    let far = with_sign_of(1.0 - 2.0 / (exp(2.0 * min(abs(x), F(10.0))) + 1.0), x);
    return keep_nan(select(far, series, abs(x) < F(0.25)), x);
}

// Far from zero, formula 7.1.26 of Abramowitz and Stegun.
fn erf_f(x: F) -> F {
    let z = x * x;
    let series = 1.1283792 * x * ({{ horner("z", ["1.0", "-1.0 / 3", "1.0 / 10", "-1.0 / 42", "1.0 / 216", "-1.0 / 1320"]) }});
    let t = 1.0 / (1.0 + 0.3275911 * min(abs(x), F(10.0)));
    let tail = t * ({{ horner("t", ["0.254829592", "-0.284496736", "1.421413741", "-1.453152027", "1.061405429"]) }});
    return keep_nan(select(with_sign_of(1.0 - tail * exp(-z), x), series, abs(x) < F(0.5)), x);
}

fn to_int(x: F) -> I { return select(select(I(x), I(0x7fffffff), x >= F(2147483648.0)), I(0), is_nan(x)); }

fn sort_key(x: F) -> I {
    let size = I(magnitude_bits(x));
    return select(select(size, -size, bitcast<I>(x) < I(0)), I(0x7fffffff), is_nan(x));
}

fn hash(a: I, b: I) -> I {
    var x = bitcast<U>(a ^ b);
    {% for factor in mix_factors %}
    x = (x ^ (x >> U({{ mix_shifts[loop.index0] }}u))) * {{ factor }}u;
    {% endfor %}
    return bitcast<I>(x ^ (x >> U({{ mix_shifts[-1] }}u)));
}
