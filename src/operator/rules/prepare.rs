//! From the source of an expression to a tree that is checked, and charges for what it does.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, operators},
    parser::Parser,
};

use super::{
    cost_limit::{CHARGE_NUMBER, CHARGE_SIZE, CHARGE_SQUARE},
    error::{MAX_DEPTH, SyntaxError},
};

const MAX_PARSER_DEPTH: u16 = 32;
/// The generated parser recurses deeply, above all in debug builds.
const PARSER_STACK_BYTES: usize = 64 << 20;

pub(super) struct Prepared {
    pub tree: IdedExpr,
    /// `status`, and the fields that it selects below that, if it does.
    pub status_fields: Vec<String>,
}

/// It parses on a thread of its own, which has a large stack and keeps a panic to itself.
pub(super) fn prepare(source: &str) -> Result<Prepared, SyntaxError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(PARSER_STACK_BYTES)
            .spawn_scoped(scope, || parse(source))
            .map_err(|_| SyntaxError::ParserFailed)?;
        thread.join().unwrap_or(Err(SyntaxError::ParserFailed))
    })
}

fn parse(source: &str) -> Result<Prepared, SyntaxError> {
    let parser = Parser::new()
        .enable_optional_syntax(true)
        .max_recursion_depth(MAX_PARSER_DEPTH);
    let mut tree = parser.parse(source.trim()).map_err(|errors| {
        let report = errors.to_string();
        SyntaxError::Parser(report.lines().next().unwrap_or_default().into())
    })?;
    let mut pass = Pass {
        bound: vec!["object".into()],
        status_fields: Vec::new(),
    };
    pass.visit(&mut tree, 0)?;
    Ok(Prepared {
        tree,
        status_fields: pass.status_fields,
    })
}

/// Checks a tree and adds the charges.
struct Pass {
    /// The variables in scope.
    bound: Vec<String>,
    status_fields: Vec<String>,
}

impl Pass {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), SyntaxError> {
        if depth > MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        let below = depth + 1;
        match &mut node.expr {
            Expr::Ident(name) if !self.bound.contains(name) => {
                return Err(SyntaxError::UnknownName(name.clone()));
            }
            Expr::Select(select) => {
                if select.field == "status" || is_in_status(&select.operand) {
                    self.status_fields.push(select.field.clone());
                }
                self.visit(&mut select.operand, below)?;
            }
            Expr::List(list) => {
                for element in &mut list.elements {
                    self.visit(element, below)?;
                }
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit(&mut entry.key, below)?;
                        self.visit(&mut entry.value, below)?;
                    }
                }
            }
            Expr::Comprehension(each) => self.visit_loop(each, below)?,
            Expr::Call(call) => {
                self.visit_call(call, below)?;
                if may_build_much(call) {
                    wrap(node, CHARGE_SIZE);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_loop(
        &mut self,
        each: &mut ComprehensionExpr,
        depth: usize,
    ) -> Result<(), SyntaxError> {
        self.visit(&mut each.iter_range, depth)?;
        let charge = match each.accu_init.expr {
            Expr::List(_) => CHARGE_SQUARE,
            _ => CHARGE_SIZE,
        };
        wrap(&mut each.iter_range, charge);

        let outer = self.bound.len();
        self.bound.push(each.iter_var.clone());
        self.bound.push(each.accu_var.clone());
        self.bound.extend(each.iter_var2.clone());
        for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
            self.visit(part, depth)?;
        }
        self.bound.truncate(outer);
        Ok(())
    }

    fn visit_call(&mut self, call: &mut CallExpr, depth: usize) -> Result<(), SyntaxError> {
        // In `sets.contains(a, b)` the target is the name of a library and no variable.
        if let Some(target) = &mut call.target
            && !matches!(target.expr, Expr::Ident(_))
        {
            self.visit(target, depth)?;
        }
        for argument in &mut call.args {
            self.visit(argument, depth)?;
        }
        // The interpreter's `a.?b` fails on a missing field, and its `a[?'b']` does not.
        if call.func_name == operators::OPT_SELECT {
            call.func_name = operators::OPT_INDEX.into();
        }
        if call.func_name == operators::IN {
            for collection in call.args.iter_mut().skip(1) {
                wrap(collection, CHARGE_SIZE);
            }
        }
        if call.func_name.ends_with("range") {
            for count in &mut call.args {
                wrap(count, CHARGE_NUMBER);
            }
        }
        Ok(())
    }
}

/// Any named function may, and so may `+`, but for the one in a loop, which has paid in advance.
fn may_build_much(call: &CallExpr) -> bool {
    let first = call.args.first().map(|first| &first.expr);
    let accumulates = matches!(first, Some(Expr::Ident(name)) if name.starts_with('@'));
    (call.func_name == operators::ADD && !accumulates)
        || call.func_name.starts_with(char::is_alphabetic)
}

fn is_in_status(node: &IdedExpr) -> bool {
    let Expr::Select(select) = &node.expr else {
        return false;
    };
    match &select.operand.expr {
        Expr::Ident(name) if name == "object" => select.field == "status",
        _ => is_in_status(&select.operand),
    }
}

/// Turns `node` into `function(node)`.
fn wrap(node: &mut IdedExpr, function: &str) {
    let inner = std::mem::take(node);
    *node = IdedExpr {
        id: inner.id,
        expr: Expr::Call(CallExpr {
            func_name: function.into(),
            target: None,
            args: vec![inner],
        }),
    };
}
