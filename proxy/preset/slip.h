#include "proxy/policy/model/kind.h" // FORWARD
                                     // clang-format off
#define slip_check(value, name, secret, excused, error) slip_check_text(value, kind_slip_context(secret, name, excused), error) // FORWARD
