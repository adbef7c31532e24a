// Written by tools/fit.py. Edit that script, not this file.
#pragma once

#include "math/common.h"

namespace ax {
namespace math {

// kNameLow is what rounding took from kName, and kNameLowest what it took from both.
AX_CONST float kLn2 = 0x1.62e43p-1f;
AX_CONST float kLn2Low = -0x1.05c61p-29f;
AX_CONST float kLog2E = 0x1.715476p0f;
AX_CONST float kLog2ELow = 0x1.4ae0cp-26f;
AX_CONST float kLog10E = 0x1.bcb7b2p-2f;
AX_CONST float kLog10Of2 = 0x1.344136p-2f;
AX_CONST float kLog10Of2Low = -0x1.ec10cp-27f;
AX_CONST float kTwelfth = 0x1.555556p-4f;
AX_CONST float kHalfPi = 0x1.921fb6p0f;
AX_CONST float kHalfPiLow = -0x1.777a5cp-25f;
AX_CONST float kHalfPiLowest = -0x1.ee59dap-50f;
AX_CONST float kShortHalfPi = 0x1.8p0f;
AX_CONST float kShortHalfPiLow = 0x1.21fb54p-4f;
AX_CONST float kTwoOverPi = 0x1.45f306p-1f;
AX_CONST float kTwoOverRootPi = 0x1.20dd76p0f;

// The binary digits of 2 / pi, after 16 zeros.
AX_CONST uint64_t kTwoOverPiDigits0 = 0x0000a2f9836e4e44u;
AX_CONST uint64_t kTwoOverPiDigits1 = 0x1529fc2757d1f534u;
AX_CONST uint64_t kTwoOverPiDigits2 = 0xddc0db6295993c43u;
AX_CONST uint64_t kTwoOverPiDigits3 = 0x9041fe5163abdebbu;

// exp(t) = 1 + t + t^2 P.
// Relative error 3.1e-09 for t in [-0.3467, 0.3467].
template <class V>
AX_FN V exp_polynomial(V t) {
  return horner(t, 0x1.fffffcp-2f, 0x1.555492p-3f, 0x1.5558bp-5f, 0x1.12398cp-7f, 0x1.6a4d2ep-10f);
}

// expm1(t) = t + t^2 P.
// Relative error 1.4e-08 for t in [-0.3467, 0.3467].
template <class V>
AX_FN V expm1_polynomial(V t) {
  return horner(t, 0x1.fffffep-2f, 0x1.5554bp-3f, 0x1.55570cp-5f, 0x1.12279cp-7f, 0x1.6b8066p-10f);
}

// 2^t = 1 + t P.
// Relative error 9.4e-08 for t in [-0.5, 0.5].
template <class V>
AX_FN V exp2_polynomial(V t) {
  return horner(t, 0x1.62e42ap-1f, 0x1.ebf9bcp-3f, 0x1.c6b6bp-5f, 0x1.3cea64p-7f, 0x1.5bf05cp-10f);
}

// The same, more precisely.
// Relative error 3.7e-09 for t in [-0.5, 0.5].
template <class V>
AX_FN V power_polynomial(V t) {
  return horner(t, 0x1.62e43p-1f, 0x1.ebfbd8p-3f, 0x1.c6af72p-5f, 0x1.3b308cp-7f, 0x1.5f0e64p-10f,
                0x1.3fbfdep-13f);
}

// sinh(x) = x + x^3 P, t = x^2.
// Relative error 5.4e-11 for t in [0, 0.1202].
template <class V>
AX_FN V sinh_polynomial(V t) {
  return horner(t, 0x1.555556p-3f, 0x1.110fe6p-7f, 0x1.a283ep-13f);
}

// cosh(x) = 1 + x^2 / 2 + x^4 P, t = x^2.
// Relative error 9.6e-11 for t in [0, 0.1202].
template <class V>
AX_FN V cosh_polynomial(V t) {
  return horner(t, 0x1.5554e6p-5f, 0x1.6d4f04p-10f);
}

// tanh(x) = x + x^3 P, t = x^2.
// Relative error 1.3e-08 for t in [0, 0.4727].
template <class V>
AX_FN V tanh_polynomial(V t) {
  return horner(t, -0x1.555504p-2f, 0x1.10fdap-3f, -0x1.b70d96p-5f, 0x1.4ad65cp-6f, -0x1.56fc9p-8f);
}

// log(1 + t) = t + t^2 P.
// Relative error 4.2e-09 for t in [-0.2929, 0.4143].
template <class V>
AX_FN V log_polynomial(V t) {
  return horner(t, -0x1.fffff8p-2f, 0x1.55555p-2f, -0x1.000432p-2f, 0x1.99a416p-3f, -0x1.5425cp-3f,
                0x1.226e7ep-3f, -0x1.0f4072p-3f, 0x1.085cd6p-3f, -0x1.38375ap-4f);
}

// log2(1 + t) = kLog2E t + t P.
// Relative error 4.7e-09 for t in [-0.2929, 0.4143].
template <class V>
AX_FN V log2_polynomial(V t) {
  return horner(t, 0x1.49c33ep-26f, -0x1.71547p-1f, 0x1.ec7094p-2f, -0x1.715ac8p-2f, 0x1.277efap-2f,
                -0x1.eab19cp-3f, 0x1.a2e5eep-3f, -0x1.87794p-3f, 0x1.7e0e6p-3f, -0x1.c36b7ap-4f);
}

// log10(1 + t) = kLog10E t + t P.
// Relative error 4.5e-09 for t in [-0.2929, 0.4143].
template <class V>
AX_FN V log10_polynomial(V t) {
  return horner(t, -0x1.5bcf42p-27f, -0x1.bcb7aap-3f, 0x1.287a72p-3f, -0x1.bcbf2ap-4f,
                0x1.63cf42p-4f, -0x1.276f54p-4f, 0x1.f883b8p-5f, -0x1.d761bcp-5f, 0x1.cb691cp-5f,
                -0x1.0f077ep-5f);
}

// 2 arctanh(u / 2) = u + u^3 P, t = u^2.
// Relative error 8.1e-10 for t in [0, 0.1178].
template <class V>
AX_FN V long_log_polynomial(V t) {
  return horner(t, 0x1.55557ap-4f, 0x1.995ed6p-7f, 0x1.31e098p-9f);
}

// 2 arctanh(u / 2) = u + kTwelfth u^3 + u^3 P, t = u^2.
// Relative error 4.8e-12 for t in [0, 0.1178].
template <class V>
AX_FN V precise_log_polynomial(V t) {
  return horner(t, -0x1.023a74p-28f, 0x1.999a7ap-7f, 0x1.2438fep-9f, 0x1.e2f0bap-12f);
}

// arctanh(x) = x + x^3 P, t = x^2.
// Relative error 2.9e-10 for t in [0, 0.1296].
template <class V>
AX_FN V arctanh_polynomial(V t) {
  return horner(t, 0x1.55555cp-2f, 0x1.9993f6p-3f, 0x1.2556c2p-3f, 0x1.b01e9ep-4f, 0x1.059416p-3f);
}

// sin(x) = x + x^3 P, t = x^2.
// Relative error 4.2e-09 for t in [0, 0.6265].
template <class V>
AX_FN V sin_polynomial(V t) {
  return horner(t, -0x1.555544p-3f, 0x1.1106d2p-7f, -0x1.99222ap-13f);
}

// cos(x) = 1 - x^2 / 2 + x^4 P, t = x^2.
// Relative error 1.3e-10 for t in [0, 0.6265].
template <class V>
AX_FN V cos_polynomial(V t) {
  return horner(t, 0x1.55554ap-5f, -0x1.6c0c1ap-10f, 0x1.99e134p-16f);
}

// tan(x) = x + x^3 P, t = x^2.
// Relative error 1.5e-09 for t in [0, 0.6265].
template <class V>
AX_FN V tan_polynomial(V t) {
  return horner(t, 0x1.555562p-2f, 0x1.110d1cp-3f, 0x1.baf046p-5f, 0x1.5bd9dp-6f, 0x1.677a38p-7f,
                -0x1.5feb9ap-14f, 0x1.248058p-8f);
}

// arcsin(x) = x + x^3 P, t = x^2.
// Relative error 4.9e-09 for t in [0, 0.25].
template <class V>
AX_FN V arcsin_polynomial(V t) {
  return horner(t, 0x1.5555c8p-3f, 0x1.330206p-4f, 0x1.747b78p-5f, 0x1.8c40e4p-6f, 0x1.595a36p-5f);
}

// arctan(x) = x + x^3 P, t = x^2.
// Relative error 2.6e-09 for t in [0, 1].
template <class V>
AX_FN V arctan_polynomial(V t) {
  return horner(t, -0x1.55553ep-2f, 0x1.9991ecp-3f, -0x1.24211ap-3f, 0x1.c0946cp-4f, -0x1.5825fp-4f,
                0x1.da9c18p-5f, -0x1.fe7ccep-6f, 0x1.655152p-7f, -0x1.d5a04ap-10f);
}

// erf(x) = x + x P, t = x^2.
// Relative error 1.5e-09 for t in [0, 1].
template <class V>
AX_FN V erf_polynomial(V t) {
  return horner(t, 0x1.06eba8p-3f, -0x1.81273ep-2f, 0x1.ce2cf2p-4f, -0x1.b7f88ep-6f, 0x1.540192p-8f,
                -0x1.a3d95ep-11f, 0x1.491c08p-14f);
}

// erf(x) = 1 - 2^P, t = x - 1.
// Relative error 5.4e-09 for t in [0, 3].
template <class V>
AX_FN V erfc_polynomial(V t) {
  return horner(t, -0x1.558eaep1f, -0x1.e75318p1f, -0x1.37641ap0f, -0x1.ea3eb6p-5f, 0x1.d22a7p-7f,
                -0x1.5569e6p-9f, 0x1.10df8ap-12f);
}

// erfinv(x) = x + x P, t = -log(1 - x^2).
// Relative error 2.0e-08 for t in [0, 5.5].
template <class V>
AX_FN V erfinv_polynomial(V t) {
  return horner(t, -0x1.d203bcp-4f, 0x1.db2a4ep-3f, 0x1.7a5686p-7f, -0x1.312ef2p-9f,
                -0x1.18e924p-13f, 0x1.96bfa2p-15f, 0x1.5c7ep-19f, -0x1.c65f96p-20f, 0x1.97c9d6p-23f,
                -0x1.fac1p-28f);
}

// The same for t = sqrt(-log(1 - x^2)) - 3.
// Relative error 4.9e-08 for t in [-0.66, 1].
template <class V>
AX_FN V erfinv_tail_polynomial(V t) {
  return horner(t, 0x1.d53dfap0f, 0x1.006dc8p0f, 0x1.354fdep-7f, -0x1.f4abap-8f, 0x1.782bd8p-8f,
                -0x1.d7f1cep-9f, 0x1.598ac6p-10f, 0x1.7c1742p-17f, -0x1.1f2d9ep-13f);
}

// erfinv'(x) = P / (1 - x^2), t = -log(1 - x^2) - 2.75.
// Relative error 4.1e-08 for t in [-2.75, 2.75].
template <class V>
AX_FN V erfinv_slope_polynomial(V t) {
  return horner(t, 0x1.1d5ap-1f, -0x1.26843p-4f, 0x1.7154f2p-7f, -0x1.9b0dcp-10f, 0x1.7802bp-13f,
                -0x1.0d156p-16f, 0x1.20361ep-20f, -0x1.c415aep-25f, 0x1.18f7fcp-29f,
                -0x1.f9e4ap-32f, 0x1.ca90ap-34f);
}

// The same for t = sqrt(-log(1 - x^2)) - 3.
// Relative error 9.5e-09 for t in [-0.66, 1].
template <class V>
AX_FN V erfinv_tail_slope_polynomial(V t) {
  return horner(t, 0x1.563892p-2f, -0x1.b519ep-4f, 0x1.045246p-5f, -0x1.151b52p-7f, 0x1.c069bcp-10f,
                -0x1.3a60e8p-18f, -0x1.0f0c98p-12f, 0x1.5ff1f8p-13f, -0x1.b76c8p-15f,
                0x1.7ce7fcp-21f, 0x1.b5345ap-19f);
}

}  // namespace math
}  // namespace ax
