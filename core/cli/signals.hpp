// Ctrl-C and SIGTERM ask the work to stop, so that nothing half-written is left. A second one ends the process at once.
#pragma once

namespace lens::core {

void install_signal_handlers();
bool is_interrupted();
// For a command that a signal ends regularly.
void forget_interrupt();
// Ends the process by the signal that interrupted it, which is how a shell knows to stop its script too.
[[noreturn]] void die_of_interrupt();

}  // namespace lens::core
