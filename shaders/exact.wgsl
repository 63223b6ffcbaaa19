// Division, roots and powers whose result is exact wherever f32 can hold it. A GPU's own are a few
// roundings off, and its `fma` need not be fused, so nothing here relies on either.

// A normal number is its 24-bit mantissa times 2 to the power of its exponent less 150.
fn mantissa_of(x: F) -> U { return (bitcast<U>(x) & U(0x7fffffu)) | U(0x800000u); }
fn exponent_of(x: F) -> I { return I(magnitude_bits(x) >> U(23u)); }
fn is_normal_exponent(exponent: I) -> Mask { return bitcast<U>(exponent - 1) < U(254u); }
fn power_of_two(power: I) -> F { return bitcast<F>((power + 127) << U(23u)); }

// An estimate of the mantissas' quotient, corrected by its remainder. That is small, so integers
// that wrap give it exactly.
fn div_f(a: F, b: F) -> F {
    let top = mantissa_of(a);
    let bottom = mantissa_of(b);
    let inverse = 1.0 / F(bottom);
    let estimate = U(F(top) * inverse * 8388608.0);
    let remainder = bitcast<I>((top << U(23u)) - estimate * bottom);
    let quotient = F(estimate) + F(remainder) * inverse;

    let shift = exponent_of(a) - exponent_of(b) - 23;
    let size = bitcast<F>(bitcast<I>(quotient) + (shift << U(23u)));
    let result = with_sign_of(size, bitcast<F>(bitcast<U>(a) ^ bitcast<U>(b)));
    let is_normal = is_normal_exponent(exponent_of(a)) & is_normal_exponent(exponent_of(b))
        & is_normal_exponent(exponent_of(quotient) + shift);
    return select(a / b, result, is_normal);
}

// One step of Newton's method, with such a remainder.
fn sqrt_f(x: F) -> F {
    let inverse = inverseSqrt(x);
    let estimate = x * inverse;
    let root = mantissa_of(estimate);
    let shift = bitcast<U>(exponent_of(x) - 2 * exponent_of(estimate) + 150) & U(31u);
    let remainder = bitcast<I>((mantissa_of(x) << shift) - root * root);
    let unit = power_of_two(exponent_of(estimate) - 150);
    let result = rounded(F(root) + F(remainder) * rounded(0.5 * inverse * unit)) * unit;
    let finite = select(sqrt(x), result, exponent_of(x) > I(0));
    return select(select(x, finite, is_finite(x)), nan(), x < F(0.0));
}

// A number of about 44 bits, as a float and what that lacks.
struct Pair { high: F, low: F }

// Knuth's two-sum.
fn exact_sum(a: F, b: F) -> Pair {
    let sum = rounded(a + b);
    let from_b = rounded(sum - a);
    let from_a = rounded(sum - from_b);
    return Pair(sum, rounded(a - from_a) + rounded(b - from_b));
}

fn pair_sum(a: Pair, b: Pair) -> Pair {
    let sum = exact_sum(a.high, b.high);
    return Pair(sum.high, rounded(sum.low + a.low + b.low));
}

// The first twelve bits, whose products are exact.
fn upper_half(x: F) -> F { return bitcast<F>(bitcast<U>(x) & U(0xfffff000u)); }

// Dekker's product.
fn pair_product(a: Pair, b: Pair) -> Pair {
    let product = rounded(a.high * b.high);
    let a_upper = upper_half(a.high);
    let b_upper = upper_half(b.high);
    let a_lower = rounded(a.high - a_upper);
    let b_lower = rounded(b.high - b_upper);
    var lost = rounded(rounded(a_upper * b_upper) - product);
    lost = rounded(lost + a_upper * b_lower);
    lost = rounded(lost + a_lower * b_upper);
    return Pair(product, rounded(lost + a_lower * b_lower + a.high * b.low + a.low * b.high));
}

fn as_pair(x: F) -> Pair { return Pair(x, F()); }

// Of a positive, normal x = m·2ᵉ with m near 1. log m = 2 atanh(s), where s = (m - 1) / (m + 1).
fn pair_log2(x: F) -> Pair {
    let exponent = (bitcast<I>(x) - 0x3f3504f3) >> U(23u);
    let m = bitcast<F>(bitcast<I>(x) - (exponent << U(23u)));
    let top = rounded(m - 1.0);
    let bottom = exact_sum(m, F(1.0));
    let estimate = rounded(top / bottom.high);
    let reached = pair_product(as_pair(estimate), bottom);
    let s = Pair(estimate, (rounded(top - reached.high) - reached.low) / bottom.high);

    let square = pair_product(s, s);
    let z = square.high;
    let tail = rounded(z * ({{ horner("z", ["1.0 / 5", "1.0 / 7", "1.0 / 9", "1.0 / 11", "1.0 / 13"]) }}));
    let third = Pair(F(0.3333333432674408), F(-9.93410776e-09));
    let series = pair_sum(as_pair(F(1.0)), pair_product(square, pair_sum(third, as_pair(tail))));
    let twice_log2_e = Pair(F(2.885390043258667), F(3.85192607e-08));
    return pair_sum(as_pair(F(exponent)), pair_product(pair_product(s, series), twice_log2_e));
}

// For |x| below 250.
fn pair_exp2(x: Pair) -> F {
    let whole = round(x.high);
    let ln_2 = Pair(F(0.6931471824645996), F(-1.90465421e-09));
    let rest = pair_product(exact_sum(rounded(x.high - whole), x.low), ln_2);
    let r = rest.high;
    let tail = rounded(r * ({{ horner("r", ["1.0 / 6", "1.0 / 24", "1.0 / 120", "1.0 / 720", "1.0 / 5040", "1.0 / 40320"]) }}));
    var series = exact_sum(F(0.5), tail);
    series = pair_sum(as_pair(F(1.0)), pair_product(rest, series));
    series = pair_sum(as_pair(F(1.0)), pair_product(rest, series));
    // In two steps, since the largest power of two is out of range by itself.
    let half = I(whole) >> U(1u);
    return rounded(rounded(series.high + series.low) * power_of_two(half)) * power_of_two(I(whole) - half);
}

fn pow_f(x: F, y: F) -> F {
    let twos = pair_product(as_pair(y), pair_log2(abs(x)));
    let is_ordinary = is_normal_exponent(exponent_of(x)) & is_finite(twos.high) & (abs(twos.high) < F(250.0));
    let unsigned = select(exp_f(y * log_f(abs(x))), pair_exp2(twos), is_ordinary);
    let size = select(unsigned, F(1.0), equal_f(abs(x), F(1.0)) & !is_nan(y));
    let whole = floor(y) == y;
    let odd = whole & (floor(y * 0.5) * 2.0 < y);
    let real = select(select(size, with_sign_of(size, x), odd), nan(), (x < F(0.0)) & is_finite(x) & !whole);
    return select(real, F(1.0), equal_f(y, F(0.0)) | equal_f(x, F(1.0)));
}
