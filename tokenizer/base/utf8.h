#include "tokenizer/base/encode.h" // FORWARD
