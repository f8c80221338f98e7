//! The functions that the crates `cel` and `kube-cel` provide: of time, addresses, URLs, versions,
//! formats and mathematics.
//!
//! They cannot be interrupted and keep no account. So each is paid for in advance, at its worst.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::LazyLock,
};

use cel::{
    Context, IdedExpr,
    common::ast::{CallExpr, Expr},
};
use kube_cel::KubeCelExt;

use super::table::{Call, Function, Outcome};
use crate::operator::rules::language::{
    bridge::{export, import_result},
    fault::Fault,
    value::Value,
};

const CALL_STEPS: usize = 40;
/// An argument is copied on its way in, a result on its way out, and an error may quote either.
const COPIES: usize = 24;
/// Two bytes of the argument can become a whole entry or message.
const EXPANDING: usize = 512;

static LIBRARY: LazyLock<Context<'static>> = LazyLock::new(|| Context::default().with_all());

const fn global(name: &'static str, arguments: usize, usage: &'static str) -> Function {
    Function::new(name, arguments..=arguments, usage, function)
}

const fn member(name: &'static str, arguments: usize, usage: &'static str) -> Function {
    Function::new(name, arguments..=arguments, usage, method)
}

const fn part_of_time(name: &'static str, usage: &'static str) -> Function {
    Function::new(name, 1..=2, usage, time_part)
}

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("timestamp", 1..=1, "timestamp(text)", timestamp),
    part_of_time("getFullYear", "time.getFullYear()"),
    part_of_time("getMonth", "time.getMonth()"),
    part_of_time("getDate", "time.getDate()"),
    part_of_time("getDayOfYear", "time.getDayOfYear()"),
    part_of_time("getDayOfMonth", "time.getDayOfMonth()"),
    part_of_time("getDayOfWeek", "time.getDayOfWeek()"),
    part_of_time("getHours", "time.getHours()"),
    part_of_time("getMinutes", "time.getMinutes()"),
    part_of_time("getSeconds", "time.getSeconds()"),
    part_of_time("getMilliseconds", "time.getMilliseconds()"),

    Function::new("url", 1..=1, "url(text)", url),
    Function::new("isURL", 1..=1, "isURL(text)", url),
    member("getScheme", 1, "url.getScheme()"),
    member("getHost", 1, "url.getHost()"),
    member("getHostname", 1, "url.getHostname()"),
    member("getPort", 1, "url.getPort()"),
    member("getEscapedPath", 1, "url.getEscapedPath()"),
    member("getQuery", 1, "url.getQuery()").times(EXPANDING),

    member("ip", 1, "ip(text) or cidr.ip()"),
    global("isIP", 1, "isIP(text)"),
    global("isIPv4", 1, "isIPv4(text)"),
    global("isIPv6", 1, "isIPv6(text)"),
    global("ip.isCanonical", 1, "ip.isCanonical(text)"),
    member("family", 1, "ip.family()"),
    member("isLoopback", 1, "ip.isLoopback()"),
    member("isUnspecified", 1, "ip.isUnspecified()"),
    member("isLinkLocalMulticast", 1, "ip.isLinkLocalMulticast()"),
    member("isLinkLocalUnicast", 1, "ip.isLinkLocalUnicast()"),
    member("isGlobalUnicast", 1, "ip.isGlobalUnicast()"),
    global("cidr", 1, "cidr(text)"),
    global("isCIDR", 1, "isCIDR(text)"),
    global("isCIDRv4", 1, "isCIDRv4(text)"),
    global("isCIDRv6", 1, "isCIDRv6(text)"),
    member("containsIP", 2, "cidr.containsIP(ip)"),
    member("containsCIDR", 2, "cidr.containsCIDR(cidr)"),
    member("prefixLength", 1, "cidr.prefixLength()"),
    member("masked", 1, "cidr.masked()"),

    Function::new("semver", 1..=2, "semver(text[, normalize])", method).times(COPIES),
    Function::new("isSemver", 1..=2, "isSemver(text[, normalize])", method).times(COPIES),
    member("major", 1, "semver.major()"),
    member("minor", 1, "semver.minor()"),
    member("patch", 1, "semver.patch()"),

    Function::new("format.named", 1..=1, "format.named(name)", named_format),
    global("format.dns1123Label", 0, "format.dns1123Label()"),
    global("format.dns1123LabelPrefix", 0, "format.dns1123LabelPrefix()"),
    global("format.dns1123Subdomain", 0, "format.dns1123Subdomain()"),
    global("format.dns1123SubdomainPrefix", 0, "format.dns1123SubdomainPrefix()"),
    global("format.dns1035Label", 0, "format.dns1035Label()"),
    global("format.dns1035LabelPrefix", 0, "format.dns1035LabelPrefix()"),
    global("format.qualifiedName", 0, "format.qualifiedName()"),
    global("format.labelValue", 0, "format.labelValue()"),
    global("format.uri", 0, "format.uri()"),
    global("format.uuid", 0, "format.uuid()"),
    global("format.byte", 0, "format.byte()"),
    global("format.date", 0, "format.date()"),
    global("format.datetime", 0, "format.datetime()"),
    Function::new("validate", 2..=2, "format.uri().validate(text)", validate).times(EXPANDING),

    global("strings.quote", 1, "strings.quote(text)"),
    global("jsonpatch.escapeKey", 1, "jsonpatch.escapeKey(text)"),
    global("base64.encode", 1, "base64.encode(bytes)"),
    global("base64.decode", 1, "base64.decode(text)"),

    global("math.ceil", 1, "math.ceil(double)"),
    global("math.floor", 1, "math.floor(double)"),
    global("math.round", 1, "math.round(double)"),
    global("math.trunc", 1, "math.trunc(double)"),
    global("math.sqrt", 1, "math.sqrt(double)"),
    global("math.isInf", 1, "math.isInf(double)"),
    global("math.isNaN", 1, "math.isNaN(double)"),
    global("math.isFinite", 1, "math.isFinite(double)"),
    global("math.abs", 1, "math.abs(number)"),
    global("math.sign", 1, "math.sign(number)"),
    global("math.bitAnd", 2, "math.bitAnd(int, int)"),
    global("math.bitOr", 2, "math.bitOr(int, int)"),
    global("math.bitXor", 2, "math.bitXor(int, int)"),
    global("math.bitNot", 1, "math.bitNot(int)"),
    global("math.bitShiftLeft", 2, "math.bitShiftLeft(int, int)"),
    global("math.bitShiftRight", 2, "math.bitShiftRight(int, int)"),
    Function::new("math.greatest", 1..=usize::MAX, "math.greatest(number, ...)", function),
    Function::new("math.least", 1..=usize::MAX, "math.least(number, ...)", function),
];

fn function(call: &mut Call<'_>) -> Outcome {
    run(call, None, call.arguments)
}

pub(super) fn method(call: &mut Call<'_>) -> Outcome {
    run(call, call.arguments.first(), &call.arguments[1..])
}

fn timestamp(call: &mut Call<'_>) -> Outcome {
    match &call.arguments[0] {
        Value::Int(seconds) => {
            let time = k8s_openapi::jiff::Timestamp::from_second(*seconds);
            let text = time.map_err(|_| Fault::Overflow)?.to_string();
            run(call, None, &[text.into()])
        }
        _ => function(call),
    }
}

fn time_part(call: &mut Call<'_>) -> Outcome {
    if call.arguments.len() == 2 && call.text(1)? != "UTC" {
        return Err(Fault::Argument("the only time zone is UTC"));
    }
    run(call, call.arguments.first(), &[])
}

/// Encoding a host that is not ASCII takes the square of its length.
fn url(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0)?;
    if !text.is_ascii() || text.contains('%') || text.to_ascii_lowercase().contains("xn--") {
        call.meter.bytes(text.len().saturating_mul(text.len()))?;
    }
    function(call)
}

/// The library gives null for an unknown name, and Kubernetes an optional.
fn named_format(call: &mut Call<'_>) -> Outcome {
    Ok(match function(call)? {
        Value::Null => Value::Optional(None),
        format => Value::optional(Some(format)),
    })
}

/// Stored rules may call it on the result of `format.named` without `.value()`.
fn validate(call: &mut Call<'_>) -> Outcome {
    match call.arguments {
        [Value::Optional(Some(format)), text @ ..] => run(call, Some(format), text),
        _ => method(call),
    }
}

pub(super) fn run(call: &mut Call<'_>, receiver: Option<&Value>, arguments: &[Value]) -> Outcome {
    call.meter.steps(CALL_STEPS)?;
    call.meter.bytes(call.weight().saturating_mul(COPIES))?;

    // The library is reached only through its interpreter, so the call becomes an expression.
    let mut scope = LIBRARY.new_inner_scope();
    let mut bind = |name: String, value: &Value| {
        scope.add_variable_from_value(name.clone(), export(value));
        expression(Expr::Ident(name))
    };
    let target = receiver.map(|receiver| Box::new(bind("receiver".into(), receiver)));
    let numbered = arguments.iter().enumerate();
    let args = numbered.map(|(i, value)| bind(i.to_string(), value));
    let tree = expression(Expr::Call(CallExpr {
        func_name: call.name.into(),
        target,
        args: args.collect(),
    }));
    let result = catch_unwind(AssertUnwindSafe(|| scope.resolve(&tree)));
    // Escaping can make a URL three times as long as its text.
    import_result(result.map_err(|_| Fault::Panicked)?, 3 * call.weight())
}

fn expression(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
