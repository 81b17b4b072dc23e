# The registry. NAME stands for formats/NAME.cpp, which defines `Format NAME()`, and, if the format
# has tuned kernels, for kernels/formats/NAME.h.
set(PACKLANE_FORMATS
    f32
    f16
    bf16
    q8_0
    q4_0
    q4_1
    q5_0
    q5_1
    q4_k
    q5_k
    q6_k
)
