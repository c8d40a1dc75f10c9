"""Assignment for rows with gaps: each is measured over the values that it has."""
