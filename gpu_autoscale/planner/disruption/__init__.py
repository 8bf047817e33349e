"""Which nodes go. The methods propose, and the judge decides by the gate, the budget and the room."""
