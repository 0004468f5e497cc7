"""Reading, splicing, drawing and rendering MIDI."""
