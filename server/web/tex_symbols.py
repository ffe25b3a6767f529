"""What TeX's commands stand for."""

# ruff: noqa: RUF001 (these look like ASCII, and are meant not to be)


def _pairs(text: str) -> dict[str, str]:
    words = text.split()
    return dict(zip(words[::2], words[1::2], strict=True))


SIGNS = _pairs("""
    alpha α beta β gamma γ delta δ epsilon ϵ varepsilon ε zeta ζ eta η theta θ vartheta ϑ iota ι
    kappa κ lambda λ mu μ nu ν xi ξ pi π rho ρ sigma σ tau τ upsilon υ phi ϕ varphi φ chi χ psi ψ
    omega ω Gamma Γ Delta Δ Theta Θ Lambda Λ Xi Ξ Pi Π Sigma Σ Phi Φ Psi Ψ Omega Ω
    infty ∞ partial ∂ nabla ∇ hbar ℏ ell ℓ emptyset ∅ varnothing ∅ angle ∠ triangle △ prime ′
    times × div ÷ cdot ⋅ pm ± mp ∓ ast ∗ star ⋆ circ ∘ bullet ∙ oplus ⊕ otimes ⊗ dagger †
    le ≤ leq ≤ ge ≥ geq ≥ ne ≠ neq ≠ lt < gt > ll ≪ gg ≫ approx ≈ sim ∼ simeq ≃ cong ≅ equiv ≡
    propto ∝ perp ⊥ top ⊤ parallel ∥ mid ∣ in ∈ notin ∉ subset ⊂ subseteq ⊆ supset ⊃ supseteq ⊇
    cup ∪ cap ∩ setminus ∖ forall ∀ exists ∃ neg ¬ land ∧ wedge ∧ lor ∨ vee ∨ therefore ∴
    to → rightarrow → leftarrow ← leftrightarrow ↔ Rightarrow ⇒ Leftarrow ⇐ Leftrightarrow ⇔
    longrightarrow ⟶ implies ⟹ iff ⟺ mapsto ↦ rightleftharpoons ⇌ dots … ldots … cdots ⋯ vdots ⋮
    ddots ⋱ sum ∑ prod ∏ bigcup ⋃ bigcap ⋂ int ∫ iint ∬ oint ∮ langle ⟨ rangle ⟩ lfloor ⌊ rfloor ⌋
    lceil ⌈ rceil ⌉ vert | lvert | rvert | | ‖ { { } } % % $ $ & & # # _ _
""")
TYPED = _pairs("- − * ∗ ' ′") | {"~": "\N{NO-BREAK SPACE}"}
ORDINARY = "∞∂∇∅∠△′%$#_/|‖.…"  # no space is put around these
ACCENTS = _pairs("hat ˆ widehat ˆ bar ¯ overline ‾ vec → tilde ˜ dot ˙ ddot ¨")
STYLES = _pairs("boxed boxed mathbf bold boldsymbol bold mathit plain mathsf plain")
ALPHABETS = {"mathbb": "𝔸𝔹ℂ𝔻𝔼𝔽𝔾ℍ𝕀𝕁𝕂𝕃𝕄ℕ𝕆ℙℚℝ𝕊𝕋𝕌𝕍𝕎𝕏𝕐ℤ", "mathcal": "𝒜ℬ𝒞𝒟ℰℱ𝒢ℋℐ𝒥𝒦ℒℳ𝒩𝒪𝒫𝒬ℛ𝒮𝒯𝒰𝒱𝒲𝒳𝒴𝒵"}
WITH_LIMITS = {"sum", "prod", "bigcup", "bigcap", "lim", "max", "min", "sup", "inf"}
FUNCTIONS = {
    *("sin", "cos", "tan", "cot", "sec", "csc", "arcsin", "arccos", "arctan", "sinh", "cosh"),
    *("tanh", "log", "ln", "exp", "det", "dim", "gcd", "arg", "deg", "mod", "Pr"),
    *("lim", "max", "min", "sup", "inf"),
}
# In ems. The commands that only change a size are passed over.
SPACES = {",": 0.17, ":": 0.22, ";": 0.28, " ": 0.33, "quad": 1, "qquad": 2} | dict.fromkeys(
    ("!", "displaystyle", "big", "Big", "bigg", "Bigg", "bigl", "bigr", "Bigl", "Bigr"), 0
)
# The brackets, and the class that aligns the cells.
ENVIRONMENTS = {
    "matrix": ("", "", "matrix"),
    "pmatrix": ("(", ")", "matrix"),
    "bmatrix": ("[", "]", "matrix"),
    "vmatrix": ("|", "|", "matrix"),
    "cases": ("{", "", "cases"),
} | dict.fromkeys(("aligned", "align", "align*", "equation", "equation*"), ("", "", "aligned"))
