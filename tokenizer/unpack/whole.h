#include "tokenizer/unpack/chain.h" // FORWARD
