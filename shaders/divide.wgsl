// Division by a size that is only known at run time. A GPU has no instruction for that, so the
// host passes a multiplier and a shift (`sizes.rs`). Dividends are at most 2³¹.

fn multiply_high(a: u32, b: u32) -> u32 {
    {% if int64 %}
    return u32((u64(a) * u64(b)) >> 32u);
    {% else %}
    let low = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let middle = (a & 0xffffu) * (b >> 16u) + (low & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (low >> 16u) + (middle >> 16u);
    {% endif %}
}

fn quotient(n: u32, multiplier: u32, shift: u32) -> u32 { return multiply_high(n, multiplier) >> shift; }

fn quotients(n: U, multiplier: u32, shift: u32) -> U {
    {% if lanes == 4 %}
    return U(multiply_high(n.x, multiplier), multiply_high(n.y, multiplier), multiply_high(n.z, multiplier), multiply_high(n.w, multiplier)) >> U(shift);
    {% else %}
    return quotient(n, multiplier, shift);
    {% endif %}
}

// Rounds towards zero.
fn signed_quotients(n: I, multiplier: u32, shift: u32) -> I {
    let size = bitcast<I>(quotients(bitcast<U>(abs(n)), multiplier, shift));
    return select(size, -size, n < I(0));
}
