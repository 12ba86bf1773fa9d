"""Values, output stages, presets and argument checks, shared by both back ends. numpy only."""
