"""numba's compiler, reduced to the passes that kernels need. It takes half as long as the default.

Kernels have no reference counts, closures, `with` blocks or array expressions, and their SIMD code
is explicit. So there is nothing to release, inline at source level, rewrite or vectorise.
"""

import operator
from typing import Any

import llvmlite.binding as llvm
from numba.core import compiler, typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.lowering import Lower

_OPTIMISATION_LEVEL = 2
# LLVM inlines any function with one caller, and optimises its code again at every level above it.
_MAX_INLINED_BLOCKS = 12


class KernelCompiler(compiler.CompilerBase):
    """Compiles a kernel or, with the flag `no_compile`, an inner function to LLVM IR only."""

    def define_pipelines(self) -> list[PassManager]:
        state, passes = self.state, PassManager("srlang")
        library_class = _InnerLibrary if state.flags.no_compile else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _CachingTypingContext(state.typingctx)
        for compiler_pass in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            _LoweringPass,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(compiler_pass)
        passes.finalize()
        return [passes]


class _CachingTypingContext:
    """A proxy that resolves each call's signature once. numba tries every overload each time."""

    _signatures: dict[Any, Any] = {}  # noqa: RUF012

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or isinstance(function, types.BoundFunction):
            return self._context.resolve_function_type(function, arguments, keywords)
        if (key := (function, *arguments)) not in self._signatures:
            self._signatures[key] = self._context.resolve_function_type(function, arguments, {})
        return self._signatures[key]


class _Lowering(Lower):
    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        """Skip numba's three tries with constant operands, which matter only for a power."""
        if function in (operator.pow, operator.ipow):
            return super().lower_binop(result_type, expression, function)
        context, signature = self.context, self.fndesc.calltypes[expression]
        names = expression.lhs.name, expression.rhs.name
        operands = [
            context.cast(self.builder, self.loadvar(name), self.typeof(name), operand_type)
            for name, operand_type in zip(names, signature.args, strict=True)
        ]
        function_type = context.typing_context.resolve_value_type(function)
        typing_context = _CachingTypingContext(context.typing_context)
        signature = typing_context.resolve_function_type(function_type, signature.args, {})
        result = context.get_function(function_type, signature)(self.builder, operands)
        return context.cast(self.builder, result, signature.return_type, result_type)

    def incref(self, value_type: Any, value: Any) -> None:
        pass

    def decref(self, value_type: Any, value: Any) -> None:
        pass


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.BaseNativeLowering):
    _name = "srlang_lowering"
    lowering_class = _Lowering


class _InnerLibrary(JITCodeLibrary):
    """One function's LLVM IR, without its callees. It is only ever linked into kernels."""

    def _create_pass_builder(self) -> Any:
        options = llvm.create_pipeline_tuning_options(_OPTIMISATION_LEVEL)
        options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = False
        return llvm.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: Any) -> None:
        """Only promote variables to registers, which makes the module cheap to copy."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._create_pass_builder())

    def finalize(self) -> None:
        for function in self._final_module.functions:
            is_large = len(list(function.blocks)) > _MAX_INLINED_BLOCKS
            if is_large and b"alwaysinline" not in b" ".join(function.attributes):
                function.add_function_attribute("noinline")
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _KernelLibrary(_InnerLibrary):
    """A kernel with one copy of each function that it calls, optimised once as a whole."""

    _get_module_for_linking = JITCodeLibrary._get_module_for_linking

    def finalize(self) -> None:
        module, libraries = self._final_module, list(dict.fromkeys(self._linking_libraries))
        exported = {function.name for function in module.functions if not function.is_declaration}
        for library in libraries:  # which grows to the transitive closure
            module.link_in(library._get_module_for_linking(), preserve=True)
            if type(library) is _InnerLibrary:
                callees = dict.fromkeys(library._linking_libraries)
                libraries += [callee for callee in callees if callee not in libraries]
        for function in module.functions:
            if not function.is_declaration and function.name not in exported:
                function.linkage = "internal"
        builder = self._create_pass_builder()
        builder.getModulePassManager().run(module, builder)
        self._finalize_final_module()
