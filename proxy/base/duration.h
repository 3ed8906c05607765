#include "tokenizer/base/duration.h" // FORWARD
