"""From a command to typed configs, and from those to objects. `configure.load_config` is the entry.

``overrides`` and ``compose`` produce a resolved dictionary with Hydra, and import no torch.
``schema`` parses it into the `Config` that the rest of the package takes, and imports no Hydra.
``hooks`` asks each component for its inactive settings and its ``auto`` values. ``resume`` compares
a command with a stored run, and ``experiment`` builds the model and the loader.
"""
