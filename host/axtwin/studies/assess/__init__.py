"""The resilience study: each neuron's error under faults or approximate arithmetic."""
