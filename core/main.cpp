#include "cli/run.hpp"

int main(int argc, char** argv) { return lens::core::run({argv + 1, argv + argc}); }
