// The C++ face of the plugin interface: write a plain class, and name it in LENS_PLUGIN.
#pragma once

#include "sdk/analyzer.hpp"
#include "sdk/classifier.hpp"
#include "sdk/command.hpp"
#include "sdk/export.hpp"
#include "sdk/format.hpp"
#include "sdk/scheme.hpp"
#include "sdk/transport.hpp"
