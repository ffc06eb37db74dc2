<!-- A seven-joint arm with a parallel gripper, on a bench. Metres, kilograms and radians. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <!-- Elliptic cones and a high impratio keep a gripped object from creeping out of the fingers. -->
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <statistic center="0.35 0 0.2" extent="1"/>

  <visual>
    <global offwidth="1280" offheight="960"/>
    <headlight ambient="0.42 0.42 0.42" diffuse="0.3 0.3 0.3" specular="0 0 0"/>
    <quality shadowsize="3072" numslices="24" numstacks="8"/>
    <map znear="0.01" shadowclip="0.9"/>
  </visual>

  <asset>
    <texture name="tiles" type="2d" builtin="flat" rgb1="0.6 0.7 0.82" mark="edge" markrgb="0.74 0.81 0.9"
             width="96" height="96"/>
    <material name="bench" texture="tiles" texuniform="true" texrepeat="14 14" specular="0"/>
    <material name="shell" rgba="0.97 0.97 0.98 1" specular="0.4" shininess="0.6"/>
    <material name="housing" rgba="0.2 0.22 0.26 1" specular="0.4" shininess="0.6"/>
    <material name="trim" rgba="1 0.48 0.1 1"/>
    <material name="steel" rgba="0.62 0.65 0.7 1" specular="0.7"/>
    <material name="rubber" rgba="0.08 0.08 0.09 1"/>
    <material name="cube" rgba="0.9 0.16 0.18 1"/>
    <material name="goal" rgba="0.1 0.75 0.4 1"/>
  </asset>

  <default>
    <!-- Shapes are for looks unless they say otherwise: inside the workspace only the hand can touch anything. -->
    <geom type="cylinder" material="shell" contype="0" conaffinity="0" solref="0.01 1" solimp="0.98 0.995 0.001"/>
    <joint armature="0.05" damping="1" solreflimit="0.01 1"/>
    <site group="3"/>
    <default class="housing"><geom material="housing"/></default>
    <default class="trim"><geom material="trim"/></default>
    <default class="hand">
      <geom type="box" contype="1"/>
      <joint type="slide" range="0 0.04" armature="0.1" damping="20"/>
    </default>
    <default class="prop"><geom type="box" contype="2" conaffinity="3"/></default>
    <default class="translate"><position kp="6000" kv="200" forcerange="-150 150"/></default>
    <default class="rotate"><position kp="300" kv="8" forcerange="-30 30"/></default>
    <default class="grip"><position kp="500" ctrlrange="0 0.04"/></default>
  </default>

  <worldbody>
    <light directional="true" pos="0.9 -0.6 1.5" dir="-0.35 0.3 -1" diffuse="0.42 0.42 0.4" specular="0.2 0.2 0.2"/>
    <geom name="bench" type="plane" size="0 0 0.1" material="bench" conaffinity="3"/>
    <site name="origin"/>
    <camera name="agentview" pos="1.22 -0.6 0.72" xyaxes="0.55 0.835 0 -0.334 0.22 0.917" fovy="44"/>

    <geom class="housing" size="0.11 0.01" pos="0 0 0.01"/>
    <geom size="0.075 0.055" pos="0 0 0.075"/>
    <geom class="trim" size="0.077 0.005" pos="0 0 0.135"/>
    <body name="turret" pos="0 0 0.14" gravcomp="1">
      <inertial pos="0 0 0.08" mass="2" diaginertia="0.008 0.008 0.005"/>
      <joint name="shoulder_pan" axis="0 0 1" range="-2.9 2.9"/>
      <geom size="0.064 0.06" pos="0 0 0.06"/>
      <geom class="housing" size="0.068" fromto="0 -0.072 0.14 0 0.072 0.14"/>
      <geom class="trim" size="0.046" fromto="0 -0.078 0.14 0 0.078 0.14"/>
      <body name="shoulder" pos="0 0 0.14" gravcomp="1">
        <inertial pos="0 0 0.08" mass="1.5" diaginertia="0.007 0.007 0.003"/>
        <joint name="shoulder_lift" axis="0 1 0" range="-2 2"/>
        <geom size="0.055" fromto="0 0 0 0 0 0.17"/>
        <geom class="housing" size="0.056 0.008" pos="0 0 0.178"/>
        <body name="upper_arm" pos="0 0 0.18" gravcomp="1">
          <inertial pos="0 0 0.11" mass="1.2" diaginertia="0.005 0.005 0.002"/>
          <!-- Seven joints serve six coordinates. This spring keeps the spare freedom, the elbow, upright. -->
          <joint name="upper_arm_roll" axis="0 0 1" range="-0.5 0.5" stiffness="20"/>
          <geom size="0.049" fromto="0 0 0 0 0 0.18"/>
          <geom class="housing" size="0.057" fromto="0 -0.06 0.18 0 0.06 0.18"/>
          <geom class="trim" size="0.038" fromto="0 -0.066 0.18 0 0.066 0.18"/>
          <body name="elbow" pos="0 0 0.18" gravcomp="1">
            <inertial pos="0 0 0.08" mass="0.8" diaginertia="0.003 0.003 0.001"/>
            <joint name="elbow" axis="0 1 0" range="0.3 2.7"/>
            <geom size="0.045" fromto="0 0 0 0 0 0.17"/>
            <geom class="housing" size="0.046 0.007" pos="0 0 0.177"/>
            <body name="forearm" pos="0 0 0.18" gravcomp="1">
              <inertial pos="0 0 0.12" mass="0.6" diaginertia="0.002 0.002 0.0006"/>
              <!-- These limits, and those of the wrist's pitch, stop the wrist from flipping over. -->
              <joint name="forearm_roll" axis="0 0 1" range="-1.2 1.2"/>
              <geom size="0.037" fromto="0 0 0 0 0 0.2"/>
              <geom class="housing" size="0.044" fromto="0 -0.046 0.2 0 0.046 0.2"/>
              <geom class="trim" size="0.028" fromto="0 -0.051 0.2 0 0.051 0.2"/>
              <body name="wrist" pos="0 0 0.2" gravcomp="1">
                <inertial pos="0 0 0.04" mass="0.3" diaginertia="0.0003 0.0003 0.0002"/>
                <joint name="wrist_pitch" axis="0 1 0" range="0.05 2.4"/>
                <geom size="0.034" fromto="0 0 0 0 0 0.085"/>
                <!-- Turned over, so that its axes are the world's when the fingers point straight down. -->
                <body name="hand" pos="0 0 0.085" quat="0 0 -1 0" gravcomp="1">
                  <inertial pos="0 0 -0.03" mass="0.3" diaginertia="0.0004 0.0002 0.0004"/>
                  <joint name="wrist_roll" axis="0 0 1" range="-3.1 3.1"/>
                  <geom material="steel" size="0.03 0.008" pos="0 0 -0.008"/>
                  <geom name="palm" class="hand" material="housing" size="0.022 0.058 0.017" pos="0 0 -0.033"/>
                  <geom class="trim" type="box" size="0.0225 0.0585 0.002" pos="0 0 -0.042"/>
                  <geom class="housing" type="box" size="0.016 0.014 0.008" pos="0.038 0 -0.026"/>
                  <camera name="wrist" pos="0.05 0 -0.036" xyaxes="0 1 0 -0.94 0 0.342" fovy="80"/>
                  <site name="eef" pos="0 0 -0.105"/>
                  <body name="left_finger" pos="0 0 -0.05" gravcomp="1">
                    <inertial pos="0 0.007 -0.03" mass="0.03" diaginertia="1e-5 1e-5 2e-6"/>
                    <joint name="left_finger" class="hand" axis="0 1 0"/>
                    <geom type="box" material="steel" size="0.01 0.005 0.033" pos="0 0.009 -0.033"/>
                    <geom name="left_pad" class="hand" material="rubber" size="0.011 0.005 0.018" pos="0 0.005 -0.049"/>
                  </body>
                  <body name="right_finger" pos="0 0 -0.05" gravcomp="1">
                    <inertial pos="0 -0.007 -0.03" mass="0.03" diaginertia="1e-5 1e-5 2e-6"/>
                    <joint name="right_finger" class="hand" axis="0 -1 0"/>
                    <geom type="box" material="steel" size="0.01 0.005 0.033" pos="0 -0.009 -0.033"/>
                    <geom name="right_pad" class="hand" material="rubber" size="0.011 0.005 0.018" pos="0 -0.005 -0.049"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <!-- Cartesian servos: MuJoCo turns the hand's pose error into joint torques at every substep.
       The first six controls are the target position and rotation vector; their ranges are the workspace. -->
  <actuator>
    <position name="x" class="translate" site="eef" refsite="origin" gear="1 0 0 0 0 0" ctrlrange="0.32 0.6"/>
    <position name="y" class="translate" site="eef" refsite="origin" gear="0 1 0 0 0 0" ctrlrange="-0.25 0.25"/>
    <position name="z" class="translate" site="eef" refsite="origin" gear="0 0 1 0 0 0" ctrlrange="0.014 0.33"/>
    <position name="rx" class="rotate" site="eef" refsite="origin" gear="0 0 0 1 0 0" ctrlrange="-0.3 0.3"/>
    <position name="ry" class="rotate" site="eef" refsite="origin" gear="0 0 0 0 1 0" ctrlrange="-0.3 0.3"/>
    <position name="rz" class="rotate" site="eef" refsite="origin" gear="0 0 0 0 0 1" ctrlrange="-1.2 1.2"/>
    <position name="left_finger" class="grip" joint="left_finger"/>
    <position name="right_finger" class="grip" joint="right_finger"/>
  </actuator>

  <sensor>
    <framepos name="eef_pos" objtype="site" objname="eef"/>
    <framequat name="eef_quat" objtype="site" objname="eef"/>
  </sensor>
</mujoco>
